"""Tells when any of many tensors has got another address, shape, strides or dtype.

Asking torch takes a millisecond for a BERT, at every replay. So this compares the bytes of each
c10::TensorImpl that hold those facts.
"""

import ctypes
import functools
import operator
from typing import Any

import torch
from _torch_deploy_wire import storages

# data_ptr() would give the replica its own copy of a shared weight.
_MEASURES = (
    torch._C._data_address,
    torch.Tensor.storage_offset,
    torch.Tensor.size,
    torch.Tensor.stride,
    operator.attrgetter("dtype"),
)
# With more dimensions, the sizes and strides lie outside the TensorImpl.
_INLINE_DIMENSIONS = 5
# The words that a TensorImpl has at least.
_WORDS = 22
_place_of = operator.attrgetter("_cdata")


def measures_of(tensor: Any) -> tuple[Any, ...]:
    with torch._C.DisableTorchFunction():
        return tuple(measure(tensor) for measure in _MEASURES)


def _window(address: int, size: int) -> Any:
    return (ctypes.c_char * size).from_address(address)


@functools.cache
def _layout() -> tuple[int, int, int]:
    """Where the pointer to the storage is, and the start and size of the rest."""
    probe = torch.empty(2000, device="cpu").as_strided((11, 13), (101, 3), 707)
    words = (ctypes.c_int64 * _WORDS).from_address(probe._cdata)[:]
    # The number of dimensions, the sizes, the strides, the offset, the number of elements.
    expected = {0: 2, 1: 11, 2: 13, 6: 101, 7: 3, 11: 707, 12: 143}
    for start in range(_WORDS - max(expected)):
        if all(words[start + at] == value for at, value in expected.items()):
            # The dtype and the device follow.
            return 8 * words.index(probe.untyped_storage()._cdata), 8 * start, 8 * 13 + 4
    raise RuntimeError(
        f"torch_deploy does not know the tensors of torch {torch.__version__}. Use a newer"
        " rules_pytorch, or an older torch."
    )


class TensorWatch:
    def __init__(self, tensors: list[Any]) -> None:
        """It does not hold their storages, whose memory must be free to go."""
        pointer, start, size = _layout()
        with torch._C.DisableTorchFunction():
            self._large = [each for each in tensors if each.ndim > _INLINE_DIMENSIONS]
            self._tensors, self._places = tensors, list(map(_place_of, tensors))
            fields = [storages.fields_of(each.untyped_storage()) for each in tensors]
        self._addresses = [_window(ctypes.addressof(x) + type(x).data.offset, 8) for x in fields]
        self._forms = [_window(place + pointer, 8) for place in self._places]
        self._forms += [_window(place + start, size) for place in self._places]
        self._before = b"".join(self._forms), b"".join(self._addresses), self._measure_large()

    def _measure_large(self) -> list[Any]:
        return list(map(measures_of, self._large))

    def has_changed(self) -> bool:
        forms, addresses, large = self._before
        # In this order: each comparison shows that the memory which the next one reads is alive.
        with torch._C.DisableTorchFunction():
            return (
                list(map(_place_of, self._tensors)) != self._places  # as after swap_tensors
                or b"".join(self._forms) != forms
                or b"".join(self._addresses) != addresses
                or self._measure_large() != large
            )
