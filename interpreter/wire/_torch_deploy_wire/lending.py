"""Memory that crosses with no copy, because somebody has asked for that."""

import sys
import weakref
from typing import Any, TypeVar

from _torch_deploy_wire import storages
from _torch_deploy_wire.tensors import can_cross, is_torch

T = TypeVar("T")

# By id, since an array takes no attribute.
_lent_arrays: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def lend(value: T) -> T:
    """Returns a view of a tensor or array that is passed between interpreters without a copy.

    Both sides then use the same memory, and see each other's writes. The memory is freed once both
    have dropped it. Passing `value` itself still copies it.
    """
    lent: T = _twin_of(value)
    mark_lent(lent)
    return lent


def _twin_of(value: Any) -> Any:
    if not can_cross(value):
        raise TypeError(
            f"lend takes a dense tensor or an array of numbers, not this {type(value).__name__}."
        )
    if not is_torch(value):
        return value.view(sys.modules["numpy"].ndarray)
    import copy

    torch, storage = sys.modules["torch"], storages.lasting_storage(value)[:]
    with torch.inference_mode(False):
        # One with a history keeps it, so that it is refused where it would be if it were not lent.
        twin = copy.copy(value) if value.is_leaf else value.view_as(value)
        twin.data = storages.view_of(
            storage, value.dtype, value.storage_offset(), value.shape, value.stride()
        )
    if value.is_conj() or value.is_neg():
        torch._utils.set_tensor_metadata(twin, torch._utils.get_tensor_metadata(value))
    return twin


def mark_lent(value: Any) -> None:
    if is_torch(value):
        value.untyped_storage()._torch_deploy_is_lent = True
    else:
        _lent_arrays[id(value)] = value


def is_lent(value: Any) -> bool:
    if is_torch(value):
        return hasattr(value.untyped_storage(), "_torch_deploy_is_lent")
    return id(value) in _lent_arrays or id(value.base) in _lent_arrays
