"""A small transformer with its weights. Every contender loads it from the same folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

WIDTH, HEADS, LAYERS, TOKENS = 64, 4, 4, 8


def _transformer() -> nn.Module:
    # With SiLU the layers run as eager Python, as most models do, and not as one fused call.
    layers = (
        nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.0, nn.SiLU(), batch_first=True)
        for _ in range(LAYERS)
    )
    return nn.Sequential(*layers).eval()


def make_request() -> torch.Tensor:
    return torch.randn(1, TOKENS, WIDTH, generator=torch.Generator().manual_seed(1))


def prepare(folder: Path) -> float:
    """Writes seeded random weights, and plain PyTorch's answer on the CPU.

    Returns the size of that answer's largest element.
    """
    torch.manual_seed(0)
    model = _transformer()
    with torch.inference_mode():
        expected = model(make_request())
    expected.numpy().tofile(folder / "expected")
    torch.save(model.state_dict(), folder / "weights.pt")
    return float(expected.abs().max())


class Workload:
    """Takes a request on the CPU, and answers there."""

    def __init__(
        self, folder: str, device: str, load: Callable[..., Any] = lambda _, loader: loader()
    ) -> None:
        self._device = device
        with torch.device("meta"):
            self._model = _transformer()
        # Mapped, so that on the CPU processes have one copy of the weights too.
        weights = load("weights", lambda: torch.load(f"{folder}/weights.pt", device, mmap=True))
        self._model.load_state_dict(weights, assign=True)

    @torch.inference_mode()
    def __call__(self, request: torch.Tensor) -> torch.Tensor:
        return self._model(request.to(self._device)).cpu()


def replica(folder: str, device: str) -> Workload:
    """The factory of our pool."""
    import torch_deploy

    return Workload(folder, device, torch_deploy.shared)
