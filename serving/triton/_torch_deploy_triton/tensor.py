"""pb_utils.Tensor."""

from typing import Any, Self

import numpy

from _torch_deploy_triton.errors import TritonModelException
from _torch_deploy_triton.memory import Span
from _torch_deploy_triton.tensor_types import (
    BF16,
    STRING,
    deserialize_bytes_tensor,
    numpy_to_triton_type,
    serialize_byte_tensor,
    torch_to_triton_type,
    triton_to_numpy_type,
    triton_to_torch_type,
)


class Tensor:
    def __init__(self, name: str, array: Any) -> None:
        if not isinstance(name, str) or not isinstance(array, numpy.ndarray):
            kinds = f"a {type(name).__name__} and a {type(array).__name__}"
            raise TypeError(f"Tensor takes a name and a numpy array, and not {kinds}.")
        self._label(name, numpy_to_triton_type(array.dtype), array.dtype)
        # numpy has no bfloat16, so for that this holds the bits, as int16.
        self._array: Any = numpy.asarray(array, order="C")
        # As in the Python backend, strings are sent as they are now, whatever becomes of the array.
        self._data = self._array
        if self._type == STRING:
            self._data = numpy.frombuffer(serialize_byte_tensor(self._array), numpy.uint8)

    def _label(self, name: str, number: int | None, dtype: object) -> None:
        if not name:
            raise TritonModelException("A tensor's name cannot be empty.")
        if not number:
            raise TritonModelException(f"Triton has no type for {dtype}, the dtype of {name}.")
        self._name, self._type = name, number

    @classmethod
    def _of_bfloat16(cls, name: str, bits: Any) -> Self:
        tensor = cls(name, bits)
        tensor._type = BF16
        return tensor

    @classmethod
    def from_dlpack(cls, name: str, tensor: Any) -> "Tensor":
        """Takes a capsule, or an object that has __dlpack__."""
        import torch

        taken = torch.from_dlpack(tensor)
        if not taken.is_contiguous():
            raise TritonModelException(f"The DLPack tensor {name} is not C-contiguous.")
        if taken.is_cuda:
            # The producer has ordered its work before this stream's. But the model may have chosen
            # this stream for a moment only, and the response is copied later, on another.
            torch.cuda.current_stream(taken.device).synchronize()
            return GpuTensor(name, taken)
        if taken.dtype is torch.bfloat16:
            return cls._of_bfloat16(name, taken.view(torch.int16).numpy())
        return cls(name, taken.numpy())

    @classmethod
    def from_bytes(cls, name: str, number: int, shape: list[int], data: Any) -> Self:
        """Takes over an array of bytes in Triton's layout."""
        if number == BF16:
            return cls._of_bfloat16(name, data.view(numpy.int16).reshape(shape))
        if number == STRING:
            tensor = cls(name, numpy.empty(0, object))  # They need not be serialised again.
            tensor._array, tensor._data = deserialize_bytes_tensor(data).reshape(shape), data
            return tensor
        return cls(name, data.view(triton_to_numpy_type(number)).reshape(shape))

    def as_bytes(self) -> tuple[Span, object]:
        """In Triton's layout, and what keeps that memory alive."""
        return Span(self._data.ctypes.data, self._data.nbytes), self._data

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
            raise TritonModelException(
                f"{self._name} holds strings, which DLPack does not support."
            )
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


class GpuTensor(Tensor):
    """Its array is torch's."""

    def __init__(self, name: str, array: Any) -> None:
        self._label(name, torch_to_triton_type(array.dtype), array.dtype)
        self._array = array

    @classmethod
    def empty(cls, name: str, number: int, shape: list[int], gpu: int) -> Self:
        import torch

        return cls(name, torch.empty(shape, dtype=triton_to_torch_type(number), device=gpu))

    def as_bytes(self) -> tuple[Span, object]:
        array = self._array
        return Span(array.data_ptr(), array.nbytes, array.device.index), array

    def is_cpu(self) -> bool:
        return False

    def as_numpy(self) -> Any:
        raise TritonModelException(
            f"{self._name} is on a GPU, and numpy needs the CPU. Use to_dlpack()."
        )

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __dlpack__(self, stream: Any = None) -> Any:
        import torch

        with torch.cuda.device(self._array.device):
            return self._array.__dlpack__(stream=stream)
