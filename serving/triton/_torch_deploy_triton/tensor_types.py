"""Triton's types of element, and its layout of strings."""

from typing import Any

import numpy

# In the order of Triton's numbers, which start at 1.
TRITON_STRING_TO_NUMPY: dict[str, Any] = {
    "TYPE_BOOL": bool,
    **{f"TYPE_UINT{bits}": getattr(numpy, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"TYPE_INT{bits}": getattr(numpy, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"TYPE_FP{bits}": getattr(numpy, f"float{bits}") for bits in (16, 32, 64)},
    "TYPE_STRING": numpy.object_,
}
STRING, BF16 = 13, 14

_DTYPES = dict(enumerate(map(numpy.dtype, TRITON_STRING_TO_NUMPY.values()), start=1))
_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}
_TORCH_NAMES = {n: dtype.name for n, dtype in _DTYPES.items() if n != STRING} | {BF16: "bfloat16"}
_TORCH_NUMBERS = {f"torch.{name}": number for number, name in _TORCH_NAMES.items()}
_LENGTH_BYTES = 4


def triton_string_to_numpy(triton_type_string: str) -> Any:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> Any:
    return _DTYPES[data_type].type if data_type in _DTYPES else None


def numpy_to_triton_type(data_type: Any) -> int | None:
    dtype = numpy.dtype(data_type)
    return STRING if dtype.kind == "S" else _NUMBERS.get(dtype)


def triton_to_torch_type(number: int) -> Any:
    import torch

    return getattr(torch, _TORCH_NAMES[number])


def torch_to_triton_type(dtype: Any) -> int | None:
    return _TORCH_NUMBERS.get(str(dtype))


def serialize_byte_tensor(input_tensor: Any) -> bytes:
    """Each string follows its length."""
    items = input_tensor.ravel().tolist()
    strings = (item if type(item) is bytes else str(item).encode() for item in items)
    return b"".join(len(each).to_bytes(_LENGTH_BYTES, "little") + each for each in strings)


def deserialize_bytes_tensor(encoded_tensor: Any) -> Any:
    data, end = bytes(encoded_tensor), 0
    strings: list[bytes] = []
    while end < len(data):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(data[end:start], "little")
        if end > len(data):
            raise ValueError(f"String {len(strings)} runs past the end of its tensor.")
        strings.append(data[start:end])
    return numpy.array(strings, dtype=object)
