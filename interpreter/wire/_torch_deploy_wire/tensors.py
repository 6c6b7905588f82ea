"""Tensors and numpy arrays as DLPack capsules. Imports torch or numpy only to make one."""

import sys
from typing import Any

# The bytes of a message, its tensors as (capsule, flags), and its objects. See abi.h.
Message = tuple[bytes, list[tuple[Any, int]], list[Any]]

# The flags of abi.h.
READ_ONLY, NUMPY, GIVEN = 1, 2, 4


def is_torch(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_array(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy"), "ndarray", ()))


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
    numpy = sys.modules.get("numpy")
    return (
        numpy is not None
        and type(value) in (numpy.ndarray, numpy.memmap)
        and value.dtype.kind in "biufc"
        and value.dtype.char not in "gG"  # long double
        and value.dtype.isnative
        and not any(stride % value.itemsize for stride in value.strides)
    )


def is_plain(value: Any) -> bool:
    """Whether its memory, dtype, shape and strides are all that there is to it."""
    kind = type(value)
    if kind is getattr(sys.modules.get("torch"), "Tensor", None):
        return can_cross(value) and not (
            vars(value)
            or (value.requires_grad and value.is_leaf)
            or value.is_conj()
            or value.is_neg()
            or (hasattr(value, "has_names") and value.has_names())
        )
    is_ndarray = kind is getattr(sys.modules.get("numpy"), "ndarray", None)
    return is_ndarray and can_cross(value) and value.dtype.metadata is None


def export_tensor(value: Any, flags: int) -> tuple[Any, int]:
    if is_torch(value):
        return sys.modules["torch"].to_dlpack(value), flags
    return value.__dlpack__(max_version=(1, 0)), flags | NUMPY


class _Capsule:
    """numpy takes a capsule only from an object that speaks the protocol."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule


def import_tensor(capsule: Any, flags: int) -> Any:
    if flags & NUMPY:
        import numpy

        return numpy.from_dlpack(_Capsule(capsule))
    import torch

    return torch._C._from_dlpack(capsule)
