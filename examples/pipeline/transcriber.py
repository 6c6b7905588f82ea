"""The first stage: turns a recording into passages of text, and has the second stage embed them."""

import wave
from typing import Any

import numpy
import scipy.signal
import torch_deploy
import transformers


def read_wav(path: str, rate: int) -> numpy.ndarray:
    """Returns one channel, with `rate` samples a second."""
    try:
        with wave.open(path) as file:
            channels, width, own_rate = file.getparams()[:3]
            data = file.readframes(file.getnframes())
    except (wave.Error, EOFError) as error:
        raise ValueError(f"{path} is not an uncompressed WAV file.") from error
    if width != 2:
        raise ValueError(f"{path} has samples of {8 * width} bits. Convert it to 16 bits.")
    samples = numpy.frombuffer(data, "<i2").reshape(-1, channels).mean(1) / 2**15
    return numpy.asarray(scipy.signal.resample_poly(samples, rate, own_rate), numpy.float32)


class Transcriber:
    def __init__(self, name: str, embed: Any) -> None:
        """`embed` is a client: its calls go through the pool, to the embedder's interpreter."""
        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        self.recognize: Any = transformers.pipeline(
            "automatic-speech-recognition", name, device=torch_deploy.current_device()
        )
        self.embed = embed

    def __call__(self, path: str) -> list[tuple[float, str, list[float]]]:
        """Returns each passage's start in seconds, its text and its vector."""
        samples = read_wav(path, self.recognize.feature_extractor.sampling_rate)
        if not len(samples):
            return []
        chunks = self.recognize(samples, return_timestamps=True)["chunks"]
        passages = [(chunk["timestamp"][0], chunk["text"].strip()) for chunk in chunks]
        # These calls join those of the other transcribers in batches.
        futures = [self.embed.submit([text]) for _, text in passages]
        return [
            (start, text, future.result()[0])
            for (start, text), future in zip(passages, futures, strict=True)
        ]
