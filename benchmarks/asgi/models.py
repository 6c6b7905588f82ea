"""Writes seeded models for app.py, and the bodies of requests, to the folder in MODELS."""

import os
import random
import string
from pathlib import Path

import numpy
import PIL.Image
import tokenizers
import torch
import transformers

REQUESTS = 128


def write(folder: Path) -> None:
    rng, pixels = random.Random(0), numpy.random.default_rng(0)
    letters = (rng.choices(string.ascii_lowercase, k=rng.randint(2, 11)) for _ in range(30000))
    words = sorted(set(map("".join, letters)))
    vocabulary = {word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words])}
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.BertWordPieceTokenizer(vocabulary)._tokenizer,
        pad_token="[PAD]",
        model_max_length=256,
    ).save_pretrained(folder / "classify")

    torch.manual_seed(0)
    dtype = torch.float16 if torch.cuda.is_available() else torch.float32
    transformers.BertModel(transformers.BertConfig()).to(dtype).save_pretrained(folder / "embed")
    classifier = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig())
    classifier.to(dtype).save_pretrained(folder / "classify")
    resnet = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    with torch.no_grad():  # This gives its norms statistics, without which float16 overflows.
        for _ in range(30):
            resnet(torch.rand(2, 3, 64, 64))
    resnet.to(dtype).save_pretrained(folder / "image")

    for number in range(REQUESTS):
        count = min(254, 1 + int(rng.lognormvariate(3.33, 0.8)))
        (folder / f"{number}.txt").write_text(" ".join(rng.choices(words, k=count)))
        coarse = PIL.Image.fromarray(pixels.integers(0, 256, (40, 50, 3), dtype=numpy.uint8))
        coarse.resize((500, 375)).save(folder / f"{number}.jpg")


if __name__ == "__main__":
    write(Path(os.environ["MODELS"]))
