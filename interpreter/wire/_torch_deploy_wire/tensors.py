"""Tensors and numpy arrays as DLPack capsules. Imports torch or numpy only to make one."""

import sys
from typing import Any

# The bytes of a message, its tensors as (capsule, flags), and its objects. See abi.h.
Message = tuple[bytes, list[tuple[Any, int]], list[Any]]

_NUMPY = 2  # TD_TENSOR_NUMPY


def is_torch(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def can_cross(value: Any) -> bool:
    """Whether `value` is a dense tensor or array that DLPack can describe."""
    if is_torch(value):
        torch = sys.modules["torch"]
        return (
            value.layout is torch.strided
            and (value.is_cpu or value.is_cuda)
            and not (value.is_quantized or value.is_nested)
            # A subclass that dispatches by itself has no storage of its own.
            and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        )
    return (
        type(value) in _array_types()
        and value.dtype.kind in "biufc"
        and value.dtype.char not in "gG"  # long double
        and value.dtype.isnative
        and not any(stride % value.itemsize for stride in value.strides)
    )


def is_plain(value: Any) -> bool:
    """Whether it can cross and still be of its own type, unlike a Parameter."""
    is_tensor = type(value) is getattr(sys.modules.get("torch"), "Tensor", None)
    return (is_tensor or type(value) in _array_types()) and can_cross(value)


def _array_types() -> tuple[type, ...]:
    numpy = sys.modules.get("numpy")
    return (numpy.ndarray, numpy.memmap) if numpy else ()


def on_gpu(tensors: list[Any]) -> list[Any]:
    return [tensor for tensor in tensors if getattr(tensor, "is_cuda", False)]


def export_tensor(value: Any) -> tuple[Any, int]:
    if is_torch(value):
        plain = value.detach()
        if plain.dtype.is_complex or plain.is_neg():  # DLPack has no place for these lazy flags.
            plain = plain.resolve_conj().resolve_neg()
        return sys.modules["torch"].to_dlpack(plain), 0
    return value.__dlpack__(max_version=(1, 0)), _NUMPY


class _Capsule:
    """numpy takes a capsule only from an object that speaks the protocol."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule


def import_tensor(capsule: Any, flags: int) -> Any:
    if flags & _NUMPY:
        import numpy

        return numpy.from_dlpack(_Capsule(capsule))
    import torch

    return torch.from_dlpack(capsule)
