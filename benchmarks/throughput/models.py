"""The models that the benchmark serves, and the shapes of their requests."""

from collections.abc import Callable

import torch
from torch import nn


def transformer(width: int, heads: int, layers: int) -> nn.Module:
    # With SiLU they run as eager Python, as most models do, and not as one fused call.
    return nn.Sequential(
        *(
            nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, nn.SiLU(), batch_first=True)
            for _ in range(layers)
        )
    )


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = _convolution(inputs, outputs, 3, stride)
        self.second = _convolution(outputs, outputs, 3)
        self.shortcut = _convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.second(torch.relu_(self.first(image))) + self.shortcut(image))


def resnet18() -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(
        _convolution(3, 64, 7, 2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        *map(_Residual, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, 1000),
    )


MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "small": (lambda: transformer(64, 4, 4), (1, 8, 64)),
    "bert": (lambda: transformer(768, 12, 12), (1, 32, 768)),
    "bert-long": (lambda: transformer(768, 12, 12), (1, 4096, 768)),
    "resnet": (resnet18, (1, 3, 224, 224)),
}
