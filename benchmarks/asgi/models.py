"""Writes seeded models for app.py, the bodies of requests, and what the models answer alone.

MODELS names the folder, and JOBS the jobs. With --tiny the models are small, to try the benchmark.
"""

import importlib
import json
import os
import random
import string
import sys
from pathlib import Path
from typing import Any

import numpy
import PIL.Image
import tokenizers
import torch
import transformers

_REQUESTS = 256
_TINY_TEXT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_rng = random.Random(0)
_letters = (_rng.choices(string.ascii_lowercase, k=_rng.randint(2, 11)) for _ in range(30000))
_WORDS = sorted(set(map("".join, _letters)))


def _tokenizer() -> Any:
    vocabulary = {word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *_WORDS])}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.BertWordPieceTokenizer(vocabulary)._tokenizer,
        pad_token="[PAD]",
        model_max_length=256,
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    )


def _model(job: str, is_tiny: bool) -> Any:
    """BERT base, DistilBERT, a cross-encoder of MiniLM's size, and ResNet-50."""
    torch.manual_seed(0)
    # With the default range, a tiny model would give all texts nearly the same answer.
    sizes = _TINY_TEXT | {"initializer_range": 0.2} if is_tiny else {}
    if job == "embed":
        return transformers.BertModel(transformers.BertConfig(**sizes))
    if job == "classify":
        config = transformers.DistilBertConfig(**sizes)
        return transformers.DistilBertForSequenceClassification(config)
    if job == "rerank":
        sizes = sizes or {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
        config = transformers.BertConfig(num_labels=1, **sizes)
        return transformers.BertForSequenceClassification(config)
    layers = {"depths": [1], "hidden_sizes": [16], "embedding_size": 4} if is_tiny else {}
    config = transformers.ResNetConfig(num_labels=1000, **layers)
    resnet = transformers.ResNetForImageClassification(config)
    with torch.no_grad():  # This gives its norms statistics, without which float16 overflows.
        for _ in range(30):
            resnet(torch.rand(2, 3, 64, 64))
    return resnet


def _text(longest: int) -> str:
    return " ".join(_rng.choices(_WORDS, k=min(longest, 1 + int(_rng.lognormvariate(3.33, 0.8)))))


def _write_body(job: str, file: Path, number: int) -> None:
    if job == "image":
        pixels = numpy.random.default_rng(number).integers(0, 256, (40, 50, 3), dtype=numpy.uint8)
        PIL.Image.fromarray(pixels).resize((500, 375)).save(file, "JPEG")
    elif job == "rerank":
        file.write_text("\n".join([_text(12), *(_text(240) for _ in range(_rng.randint(2, 8)))]))
    else:
        file.write_text(_text(254))


def write(folder: Path, jobs: list[str], is_tiny: bool) -> None:
    dtype = torch.float16 if torch.cuda.is_available() else torch.float32
    tokenizer = _tokenizer()
    for name in "tokenizer", "embed":
        tokenizer.save_pretrained(folder / name)
    for job in set(jobs) - {"echo"}:
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            model = _model(job, is_tiny)
        model.to(dtype).save_pretrained(folder / job)
    app = importlib.import_module("benchmarks.asgi.app")
    for job in jobs:
        _rng.seed(job)
        answers = []
        for number in range(_REQUESTS):
            _write_body(job, file := folder / f"{job}.{number}.body", number)
            answers.append(getattr(app, job)(file.read_bytes()))
        (folder / f"{job}.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    write(Path(os.environ["MODELS"]), os.environ["JOBS"].split(), "--tiny" in sys.argv)
