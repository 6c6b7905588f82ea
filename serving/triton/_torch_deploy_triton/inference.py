"""Requests and responses: read from Triton's, and written to Triton's."""

import ctypes
import json
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, Self

import numpy

from _torch_deploy_triton import c_api, memory
from _torch_deploy_triton.c_api import backend
from _torch_deploy_triton.errors import TritonError, TritonModelException, refuse
from _torch_deploy_triton.memory import Span
from _torch_deploy_triton.tensor import GpuTensor, Tensor
from _torch_deploy_triton.tensor_types import STRING


class InferenceRequest:
    """It holds copies, so a model may keep it, and write to its inputs."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        refuse("making an InferenceRequest (calls to other models, BLS)")

    @classmethod
    def read(cls, handle: int, takes_gpu_inputs: bool) -> Self:
        request = object.__new__(cls)
        request._read(handle, takes_gpu_inputs)
        return request

    def _read(self, handle: int, takes_gpu_inputs: bool) -> None:
        # None once Triton has the request back.
        self.handle: int | None = handle
        inputs = range(backend.RequestInputCount(handle))
        self._inputs = [
            _read_input(backend.RequestInputByIndex(handle, at), takes_gpu_inputs) for at in inputs
        ]
        outputs = range(backend.RequestOutputCount(handle))
        self._outputs = {backend.RequestOutputName(handle, at).decode() for at in outputs}
        parameters = range(backend.RequestParameterCount(handle))
        self._parameters = dict(_read_parameter(handle, at) for at in parameters)
        self._id: str = backend.RequestId(handle).decode()
        self._flags: int = backend.RequestFlags(handle)
        self._timeout: int = backend.InferenceRequestTimeoutMicroseconds(handle)
        try:
            self._correlation_id: int | str = backend.RequestCorrelationId(handle)
        except c_api.CallFailed:
            self._correlation_id = backend.RequestCorrelationIdString(handle).decode()

    def inputs(self) -> list[Tensor]:
        return list(self._inputs)

    def requested_output_names(self) -> set[str]:
        return set(self._outputs)

    def parameters(self) -> str:
        return json.dumps(self._parameters, separators=(",", ":"), ensure_ascii=False)

    def request_id(self) -> str:
        return self._id

    def correlation_id(self) -> int | str:
        return self._correlation_id

    def flags(self) -> int:
        return self._flags

    def timeout(self) -> int:
        return self._timeout

    def is_cancelled(self) -> bool:
        return self.handle is not None and bool(backend.RequestIsCancelled(self.handle))

    def get_response_sender(self) -> NoReturn:
        refuse("get_response_sender (decoupled responses)")

    def set_release_flags(self, flags: int) -> NoReturn:
        refuse("set_release_flags (rescheduling)")

    def trace(self) -> NoReturn:
        refuse("InferenceRequest.trace")


def _span(address: int, size: int, kind: int, gpu: int) -> Span:
    return Span(address, size, gpu if kind == c_api.GPU_MEMORY else None)


def _gather(target: Span, parts: list[Span]) -> None:
    if (size := sum(part.size for part in parts)) != target.size:
        raise ValueError(f"It has {size} bytes, and its shape needs {target.size}.")
    address = target.address
    for part in parts:
        memory.copy(Span(address, part.size, target.gpu), part)
        address += part.size


def _read_input(handle: int, may_be_on_gpu: bool) -> Tensor:
    name, number, shape, dimensions, size, buffers = backend.InputProperties(handle)
    parts = [_span(*backend.InputBuffer(handle, index)) for index in range(buffers)]
    try:
        if may_be_on_gpu and number != STRING and parts and parts[0].gpu is not None:
            tensor = GpuTensor.empty(name.decode(), number, shape[:dimensions], parts[0].gpu)
            _gather(tensor.as_bytes()[0], parts)
            return tensor
        data = numpy.empty(size, numpy.uint8)
        _gather(Span(data.ctypes.data, size), parts)
        return Tensor.from_bytes(name.decode(), number, shape[:dimensions], data)
    except ValueError as error:
        message = f"The input {name.decode()} is malformed: {error}"
        raise c_api.CallFailed(message, TritonError.INVALID_ARG) from None


def _read_parameter(request: int, index: int) -> tuple[str, Any]:
    name, number, address = backend.RequestParameter(request, index)
    if number == 0:
        return name.decode(), ctypes.string_at(address).decode()
    if number not in c_api.PARAMETER_TYPES:
        refuse(f"parameters of bytes, such as {name.decode()}")
    return name.decode(), c_api.PARAMETER_TYPES[number].from_address(address).value


_SETTERS = {
    bool: "ResponseSetBoolParameter",
    int: "ResponseSetIntParameter",
    str: "ResponseSetStringParameter",
}


class InferenceResponse:
    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: TritonError | None = None,
        parameters: Mapping[str, bool | int | str] | None = None,
    ) -> None:
        self._tensors, self._error = list(output_tensors), error
        self._parameters = dict(parameters or {})
        if not all(isinstance(each, Tensor) for each in self._tensors):
            raise TypeError(f"output_tensors must be Tensors: {self._tensors!r}")
        if not isinstance(error, TritonError | None):
            raise TypeError(f"error must be a TritonError: {error!r}")
        for name, value in self._parameters.items():
            if not isinstance(name, str) or type(value) not in _SETTERS:
                raise TritonModelException(
                    f"A parameter needs a name, and a bool, an int or a str: {name!r}: {value!r}"
                )

    def output_tensors(self) -> list[Tensor]:
        return list(self._tensors)

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        return json.dumps(self._parameters)

    def write(self, request: InferenceRequest) -> int:
        """Returns Triton's response, ready to be sent."""
        handle: int = backend.ResponseNew(request.handle)
        try:
            for name, value in self._parameters.items():
                setter = getattr(backend, _SETTERS[type(value)])
                setter(handle, name.encode(), value.encode() if isinstance(value, str) else value)
            for tensor in self._tensors:
                if tensor.name() in request._outputs:
                    _write_output(handle, tensor)
        except BaseException:
            backend.ResponseDelete(handle)
            raise
        return handle


def _write_output(response: int, tensor: Tensor) -> None:
    name, shape, (data, _owner) = tensor.name(), tensor.shape(), tensor.as_bytes()
    sizes = (ctypes.c_int64 * len(shape))(*shape)
    output = backend.ResponseOutput(
        response, name.encode(), tensor.triton_dtype(), sizes, len(shape)
    )
    kind = ctypes.c_int(0 if data.gpu is None else c_api.GPU_MEMORY)
    gpu = ctypes.c_int64(data.gpu or 0)
    address = backend.OutputBuffer(output, data.size, kind, gpu)
    memory.copy(_span(address, data.size, kind.value, gpu.value), data)
