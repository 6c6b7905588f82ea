"""//examples/classify, against transformers' own pipeline in plain Python."""

import os
import subprocess
from pathlib import Path

import pytest
import transformers

PROGRAM = Path("examples/classify/classify").absolute()
DEVICE = os.environ.get("TEST_DEVICE", "cpu")


def classify(*arguments, typed_in="/"):
    environment = {**os.environ, "BUILD_WORKING_DIRECTORY": str(typed_in)}
    return subprocess.run([PROGRAM, *arguments], capture_output=True, env=environment, timeout=600)


def assert_equals_plain_python(result, model, lines):
    assert result.returncode == 0, result.stderr.decode()
    rows = [row.split("\t", 2) for row in result.stdout.decode().split("\n")[:-1]]
    pipeline = transformers.pipeline("text-classification", model, device=DEVICE)
    expected = pipeline(lines)
    assert [row[2] for row in rows] == lines
    assert [row[0] for row in rows] == [each["label"] for each in expected]
    scores = [each["score"] for each in expected]
    assert [float(row[1]) for row in rows] == pytest.approx(scores, abs=1e-5)
    assert f"Classified {len(lines)} lines" in result.stderr.decode()


def test_default_model_on_the_sample():
    lines = Path("examples/classify/sample.txt").read_text().splitlines()
    model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    assert_equals_plain_python(classify(), model, lines)


def test_windows_file_with_odd_lines_by_relative_paths(tiny_classifier):
    lines = [
        "the café",
        "",
        "a\tgood film",
        "bad " * 62,
        " \t",
        "a\x0cfilm\u2028the",
        "$(a) 'good'",
    ]
    lines += [" ".join(["good"] * count) for count in range(1, 60)]
    folder = tiny_classifier.parent
    (folder / "my input.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    arguments = ["--interpreters", "3", "--device", DEVICE, "--model", "tiny model"]
    result = classify(*arguments, "--input=my input.txt", typed_in=folder)
    assert_equals_plain_python(result, str(tiny_classifier), [x for x in lines if x.strip()])


def test_a_line_that_the_model_cannot_read_whole_is_refused_by_its_number(
    tiny_classifier, tmp_path
):
    (tmp_path / "long.txt").write_text("good\n\n" + "good " * 62 + "bad\n")
    result = classify(
        "--interpreters=1", "--model", tiny_classifier, "--input", tmp_path / "long.txt"
    )
    assert (result.returncode, result.stdout) == (1, b"")
    assert "line 3 has 65 tokens, and the model reads 64 at most" in result.stderr.decode()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--input", "absent.txt"], 1, "absent.txt: No such file or directory. Check --input"),
        (["--input", "utf16.txt"], 1, "utf16.txt, line 1, is not UTF-8. Save the file as UTF-8"),
        (["--input", "latin.txt"], 1, "latin.txt, line 2, is not UTF-8"),
        (["--model", "./absent"], 1, "There is no folder"),
        (["--device", "cuda:99"], 1, "The device 'cuda:99' was asked for, but"),
        (["--device", "tpu"], 2, "--device is cpu or cuda, not 'tpu'"),
        (["--interpreters", "2x"], 2, "--interpreters needs a whole number"),
        (["--colour"], 2, "unknown option --colour"),
    ],
)
def test_bad_input_names_the_cause(tmp_path, arguments, status, message):
    (tmp_path / "utf16.txt").write_text("good", encoding="utf-16")
    (tmp_path / "latin.txt").write_text("good\ncafé", encoding="cp1252")
    result = classify("--interpreters=1", *arguments, typed_in=tmp_path)
    assert (result.returncode, result.stdout) == (status, b"")
    assert message in result.stderr.decode()
