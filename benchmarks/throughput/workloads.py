"""A model with its weights, ready to serve. Every contender loads it from the same folder."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks.throughput.models import MODELS

Serve = Callable[[torch.Tensor], torch.Tensor]


def make_request(name: str) -> torch.Tensor:
    return torch.randn(MODELS[name][1], generator=torch.Generator().manual_seed(1))


def prepare(folder: Path, name: str, device: str, precision: str) -> float:
    """Writes seeded random weights, and plain PyTorch's answer in float32 on the CPU.

    Returns the size of that answer's largest element.
    """
    torch.manual_seed(0)
    model = MODELS[name][0]().eval()
    with torch.inference_mode():
        expected = model(make_request(name))
    expected.numpy().tofile(folder / "expected")
    torch.save(model.to(getattr(torch, precision)).state_dict(), folder / "weights.pt")
    (folder / "case.json").write_text(json.dumps([name, device, precision]))
    return float(expected.abs().max())


class Workload:
    """Takes a request in float32 on the CPU, and answers likewise."""

    def __init__(self, folder: str, load: Callable[..., Any] = lambda _, loader: loader()) -> None:
        name, self.device, precision = json.loads(Path(folder, "case.json").read_text())
        self.dtype = getattr(torch, precision)
        with torch.device("meta"):
            model = MODELS[name][0]().eval()
        # Mapped, so that on the CPU processes have one copy of the weights too.
        path = f"{folder}/weights.pt"
        weights = load("weights", lambda: torch.load(path, self.device, mmap=True))
        model.load_state_dict(weights, assign=True)
        self.model: Serve = model

    @torch.inference_mode()
    def __call__(self, request: torch.Tensor) -> torch.Tensor:
        return self.model(request.to(self.device, self.dtype)).cpu().float()


def replica(folder: str) -> Workload:
    """The factory of our pool."""
    import torch_deploy

    return Workload(folder, torch_deploy.shared)


class Captured:
    """A CUDA graph of a model, as the peers make one by hand."""

    @torch.inference_mode()
    def __init__(self, model: Serve, request: torch.Tensor) -> None:
        self._model, self._request = model, request  # The graph holds only their addresses.
        self._graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            model(request)
        with torch.cuda.graph(self._graph, stream=stream):
            self._answer = model(request)

    def __call__(self, request: torch.Tensor) -> torch.Tensor:
        self._request.copy_(request)
        self._graph.replay()
        return self._answer
