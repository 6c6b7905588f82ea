"""pb_utils.Tensor."""

from typing import Any, Self

import numpy

from _torch_deploy_triton.errors import TritonModelException, refuse
from _torch_deploy_triton.tensor_types import (
    BF16,
    STRING,
    deserialize_bytes_tensor,
    numpy_to_triton_type,
    serialize_byte_tensor,
    triton_to_numpy_type,
)


class Tensor:
    def __init__(self, name: str, array: Any) -> None:
        if not isinstance(name, str) or not isinstance(array, numpy.ndarray):
            kinds = f"a {type(name).__name__} and a {type(array).__name__}"
            raise TypeError(f"Tensor takes a name and a numpy array, and not {kinds}.")
        if not name:
            raise TritonModelException("A tensor's name cannot be empty.")
        if not (number := numpy_to_triton_type(array.dtype)):
            raise TritonModelException(
                f"Triton has no type for {array.dtype}, the dtype of {name}."
            )
        self._name, self._type = name, number
        # numpy has no bfloat16, so for that this holds the bits, as int16.
        self._array = numpy.asarray(array, order="C")

    @classmethod
    def _of_bfloat16(cls, name: str, bits: Any) -> Self:
        tensor = cls(name, bits)
        tensor._type = BF16
        return tensor

    @classmethod
    def from_dlpack(cls, name: str, tensor: Any) -> Self:
        """Takes a capsule, or an object that has __dlpack__."""
        import torch

        taken = torch.from_dlpack(tensor)
        if not taken.is_cpu:
            refuse(f"tensors on a GPU, such as {name}")
        if not taken.is_contiguous():
            raise TritonModelException(f"The DLPack tensor {name} is not contiguous in C's order.")
        if taken.dtype is torch.bfloat16:
            return cls._of_bfloat16(name, taken.view(torch.int16).numpy())
        return cls(name, taken.numpy())

    @classmethod
    def from_bytes(cls, name: str, number: int, shape: list[int], data: Any) -> Self:
        """Takes over an array of bytes in Triton's layout."""
        if number == BF16:
            return cls._of_bfloat16(name, data.view(numpy.int16).reshape(shape))
        if number == STRING:
            return cls(name, deserialize_bytes_tensor(data).reshape(shape))
        return cls(name, data.view(triton_to_numpy_type(number)).reshape(shape))

    def as_bytes(self) -> Any:
        """A contiguous array with Triton's layout."""
        if self._type == STRING:
            return numpy.frombuffer(serialize_byte_tensor(self._array), numpy.uint8)
        return self._array

    def name(self) -> str:
        return self._name

    def triton_dtype(self) -> int:
        return self._type

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def is_cpu(self) -> bool:
        return True

    def as_numpy(self) -> Any:
        if self._type == BF16:
            raise TritonModelException(f"{self._name} is BF16, which numpy lacks. Use to_dlpack().")
        return self._array

    def to_dlpack(self) -> Any:
        if self._type == STRING:
            raise TritonModelException(f"{self._name} holds strings, which DLPack cannot.")
        # A plain capsule cannot say that its memory is read-only.
        array = self._array if self._array.flags.writeable else self._array.copy()
        if self._type != BF16:
            return array.__dlpack__()
        import torch

        return torch.from_numpy(array).view(torch.bfloat16).__dlpack__()

    def __dlpack__(self, stream: Any = None) -> Any:
        return self.to_dlpack()

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()
