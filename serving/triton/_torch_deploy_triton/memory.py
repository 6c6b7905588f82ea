"""Copies between Triton's buffers and a model's, in the CPU's memory or a GPU's."""

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple


class Span(NamedTuple):
    address: int
    size: int
    # The index of its GPU, or None for the CPU's memory.
    gpu: int | None = None


def copy(target: Span, source: Span) -> None:
    """Returns when it is done, since Triton knows nothing of our streams."""
    if (target.gpu is None and source.gpu is None) or not source.size:
        ctypes.memmove(target.address, source.address, source.size)
        return
    import torch

    _view(target).copy_(_view(source))
    for gpu in {target.gpu, source.gpu} - {None}:
        torch.cuda.current_stream(gpu).synchronize()


def _view(span: Span) -> Any:
    import torch

    if span.gpu is None:
        memory = (ctypes.c_char * span.size).from_address(span.address)
        return torch.frombuffer(memory, dtype=torch.uint8)
    fields = {"data": (span.address, False), "shape": (span.size,), "typestr": "|u1", "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=fields))
