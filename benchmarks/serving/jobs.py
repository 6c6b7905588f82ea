"""The jobs. Each takes a list of requests and returns a number for each, under any host.

As they stand they are plain PyTorch, and that is what our pool gets. For the peers, `speed_up`
adds what a user would write by hand: buckets, and a CUDA graph or a compiled function for them.
"""

import functools
import io
import random
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import PIL.Image
import torch

Forward = Callable[[Any], Any]
SpeedUp = Callable[[Forward, list[Any]], Forward]


def _round_up(size: int, buckets: Sequence[int]) -> int:
    return next(bucket for bucket in buckets if bucket >= size)


class Job:
    # What only the workers import, as it takes seconds.
    LIBRARY: str
    GPU_BATCHES: tuple[int, ...] = (4, 8, 16)
    CPU_BATCHES: tuple[int, ...] = (1, 4)
    # For Pad, if the model's arguments vary in length.
    FILL: dict[str, int] | None = None
    _fast: Forward | None = None

    def __init__(self, device: str) -> None:
        self.device = device
        self.dtype = torch.float16 if device == "cuda" else torch.float32
        with torch.device(device):
            self.model = self.build()

    @classmethod
    def batches(cls, device: str) -> list[int]:
        """The values of max_batch that the sweep tries, from the smallest."""
        return list(cls.GPU_BATCHES if device == "cuda" else cls.CPU_BATCHES)

    def build(self) -> Any:
        raise NotImplementedError

    @staticmethod
    def requests() -> list[Any]:
        raise NotImplementedError

    def __call__(self, requests: list[Any]) -> list[float]:
        raise NotImplementedError

    def speed_up(self, method: SpeedUp) -> None:
        raise NotImplementedError

    def _seeded(self, model: Any, gain: float = 1) -> Any:
        generator = torch.Generator(self.device).manual_seed(0)
        for parameter in model.requires_grad_(False).parameters():
            if parameter.ndim > 1:
                parameter.normal_(0, gain * parameter[0].numel() ** -0.5, generator=generator)
            elif parameter.min() != 1:
                parameter.zero_()
        return model.eval().to(self.dtype)


@functools.cache
def _words() -> list[str]:
    rng = random.Random(0)
    words = (
        "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 11))) for _ in range(30000)
    )
    return sorted(set(words))


class Classify(Job):
    """Text to a score, with DistilBERT."""

    LIBRARY = "transformers.models.distilbert.modeling_distilbert"
    GPU_BATCHES, CPU_BATCHES = (32, 64), (1, 16)
    FILL = {"input_ids": 0, "attention_mask": 0}  # noqa: RUF012
    _ROWS, _LENGTHS = (1, 4, 8, 16, 32, 48, 64), (32, 64, 128, 256)

    def build(self) -> Any:
        import tokenizers
        import transformers

        vocabulary = {
            word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *_words()])
        }
        self._tokenizer = tokenizers.BertWordPieceTokenizer(vocabulary)._tokenizer
        config = transformers.DistilBertConfig(n_layers=6 if self.device == "cuda" else 1)
        return self._seeded(transformers.DistilBertForSequenceClassification(config))

    @staticmethod
    def requests() -> list[Any]:
        """Half have under 31 tokens, and the first has the most: 256."""
        rng = random.Random(0)
        counts = [254, *(min(254, 1 + int(rng.lognormvariate(3.33, 0.8))) for _ in range(511))]
        return [" ".join(rng.choices(_words(), k=count)) for count in counts]

    def _forward(self, ids: Any) -> Any:
        return self.model(input_ids=ids, attention_mask=ids != 0).logits.float().softmax(-1)[:, 1]

    def _padded(self, rows: list[list[int]], shape: tuple[int, int]) -> Any:
        ids = numpy.zeros(shape, numpy.int64)
        ids[:, 0] = 1
        for index, row in enumerate(rows):
            ids[index, : len(row)] = row
        return torch.from_numpy(ids).to(self.device, non_blocking=True)

    def __call__(self, requests: list[Any]) -> list[float]:
        rows = [each.ids for each in self._tokenizer.encode_batch_fast(requests)]
        if not self._fast:
            return list(
                self._forward(self._padded(rows, (len(rows), max(map(len, rows))))).tolist()
            )
        groups: dict[int, list[int]] = {}
        for index, row in enumerate(rows):
            groups.setdefault(_round_up(len(row), self._LENGTHS), []).append(index)
        parts = []
        for length, members in groups.items():
            shape = _round_up(len(members), self._ROWS), length
            parts.append(
                self._fast(self._padded([rows[at] for at in members], shape))[: len(members)]
            )
        order = (index for members in groups.values() for index in members)
        return [score for _, score in sorted(zip(order, torch.cat(parts).tolist(), strict=True))]

    def speed_up(self, method: SpeedUp) -> None:
        shapes = [(rows, length) for rows in self._ROWS for length in self._LENGTHS]
        self._fast = method(self._forward, [self._padded([], shape) for shape in shapes[::-1]])


class Image(Job):
    """A JPEG to a score, with ResNet-50."""

    LIBRARY = "transformers.models.resnet.modeling_resnet"
    _ROWS = (1, 2, 4, 8, 16)

    def build(self) -> Any:
        import transformers

        config = transformers.ResNetConfig(num_labels=1000)
        model = self._seeded(transformers.ResNetForImageClassification(config))
        return model.to(memory_format=torch.channels_last)

    @staticmethod
    def requests() -> list[Any]:
        rng, files = numpy.random.default_rng(0), [io.BytesIO() for _ in range(64)]
        for file in files:
            coarse = rng.integers(0, rng.integers(30, 256), (40, 50, 3), dtype=numpy.uint8)
            PIL.Image.fromarray(coarse).resize((500, 375), PIL.Image.BICUBIC).save(file, "JPEG")
        return [file.getvalue() for file in files]

    def _forward(self, pixels: Any) -> Any:
        logits = self.model(pixels.permute(0, 3, 1, 2).to(self.dtype) / 255).logits
        return logits.float().std(-1).log()

    def __call__(self, requests: list[Any]) -> list[float]:
        rows = _round_up(len(requests), self._ROWS) if self._fast else len(requests)
        pixels = numpy.zeros((rows, 224, 224, 3), numpy.uint8)
        for index, file in enumerate(requests):
            pixels[index] = PIL.Image.open(io.BytesIO(file)).resize((224, 224), PIL.Image.BILINEAR)
        batch = torch.from_numpy(pixels).to(self.device, non_blocking=True)
        return list((self._fast or self._forward)(batch).tolist()[: len(requests)])

    def speed_up(self, method: SpeedUp) -> None:
        shapes = [(rows, 224, 224, 3) for rows in self._ROWS[::-1]]
        examples = [torch.zeros(shape, dtype=torch.uint8, device=self.device) for shape in shapes]
        self._fast = method(self._forward, examples)


class Detect(Job):
    """A JPEG to a score, with Faster R-CNN. It waits for the GPU as it goes."""

    LIBRARY = "torchvision"
    # In a batch on a GPU, it gives some images another answer than alone, under any host.
    GPU_BATCHES = CPU_BATCHES = (1,)
    requests = staticmethod(Image.requests)

    def build(self) -> Any:
        from torchvision.models import detection

        self.dtype = torch.float32
        model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights=None, weights_backbone=None)
        return self._seeded(model, gain=1.3)  # With much more or less, it detects nothing.

    def __call__(self, requests: list[Any]) -> list[float]:
        arrays = [numpy.array(PIL.Image.open(io.BytesIO(file))) for file in requests]
        images = [torch.from_numpy(each).to(self.device).permute(2, 0, 1) / 255 for each in arrays]
        return [each["scores"].sum().item() for each in self.model(images)]

    def speed_up(self, method: SpeedUp) -> None:
        """Only its backbone never waits."""
        backbone, resized = self.model.backbone, torch.zeros(1, 3, 320, 448, device=self.device)
        backbone.forward = method(backbone.forward, [resized])


JOBS: dict[str, type[Job]] = {"classify": Classify, "image": Image, "detect": Detect}
