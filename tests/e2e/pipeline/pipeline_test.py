"""//examples/pipeline, on synthesized speech, against the same models in plain Python."""

import json
import os
import subprocess
from pathlib import Path

import numpy
import pytest
import scipy.io.wavfile
import scipy.signal
import torch

# A test cannot write to the user's cache. This must precede the import of transformers.
os.environ["HF_HOME"] = os.path.join(os.environ["TEST_TMPDIR"], "huggingface")
torch.set_num_threads(1)

QUERY = "What will the weather be?"
# As phonemes: "It will rain all day tomorrow", "The cat sleeps on the bed" and "Please buy some
# milk and bread".
SENTENCES = {
    "rain": "ɪt wɪl ɹˈeɪn ˈɔːl dˈeɪ təmˈɑːɹoʊ.",  # noqa: RUF001
    "cat": "ðə kˈæt slˈiːps ɑːnðə bˈɛd.",  # noqa: RUF001
    "milk": "plˈiːz bˈaɪ sˌʌm mˈɪlk ænd bɹˈɛd.",  # noqa: RUF001
}


def record(folder):
    import huggingface_hub
    import onnxruntime

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model, config = (
        huggingface_hub.hf_hub_download("rhasspy/piper-voices", voice + end)
        for end in ("", ".json")
    )
    config, session = json.loads(Path(config).read_bytes()), onnxruntime.InferenceSession(model)
    for name, phonemes in SENTENCES.items():
        ids = [config["phoneme_id_map"][each][0] for each in "_".join(f"^{phonemes}$")]
        no_noise = numpy.float32([0, 1, 0])
        inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": no_noise}
        samples = (session.run(None, inputs)[0].flatten() * 30000).astype(numpy.int16)
        scipy.io.wavfile.write(folder / f"{name}.wav", config["audio"]["sample_rate"], samples)
    return [str(folder / f"{name}.wav") for name in SENTENCES]


@torch.inference_mode()
def search_in_plain_python(paths):
    import transformers

    recognize = transformers.pipeline("automatic-speech-recognition", "openai/whisper-tiny")
    extract = transformers.pipeline("feature-extraction", "sentence-transformers/all-MiniLM-L6-v2")
    wanted, found = torch.tensor(extract(QUERY)).mean(1), []
    for path in paths:
        rate, samples = scipy.io.wavfile.read(path)
        samples = scipy.signal.resample_poly(samples / 2**15, 16000, rate).astype(numpy.float32)
        for chunk in recognize(samples, return_timestamps=True)["chunks"]:
            text = chunk["text"].strip()
            score = torch.cosine_similarity(wanted, torch.tensor(extract(text)).mean(1)).item()
            found.append((score, path, f"{chunk['timestamp'][0]:.2f}", text))
    return sorted(found, reverse=True)


def test_it_finds_what_plain_python_does(tmp_path):
    paths = record(tmp_path)
    expected = search_in_plain_python(paths)
    command = ["examples/pipeline/pipeline", QUERY, *paths]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    rows = [line.split("\t") for line in run.stdout.splitlines()]
    assert [tuple(row[1:]) for row in rows] == [each[1:] for each in expected]
    assert [float(row[0]) for row in rows] == pytest.approx(
        [each[0] for each in expected], abs=1e-4
    )
    assert "rain" in rows[0][3] and {row[1] for row in rows} == set(paths)
    assert f"Embedded {len(rows) + 1} texts" in run.stderr
