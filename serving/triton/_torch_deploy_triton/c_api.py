"""Triton's C API. Each function returns what C's writes through pointers, and raises its error."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from types import SimpleNamespace
from typing import Any, NamedTuple

from _torch_deploy_triton.errors import TritonModelException


class _Out(NamedTuple):
    """A parameter that the function writes."""

    kind: Any


_HANDLE, _TEXT, _SHAPE = c_void_p, c_char_p, POINTER(c_int64)
_PARAMETERS: dict[str, list[Any]] = {
    "LogMessage": [c_int, _TEXT, c_int, _TEXT],
    "MessageDelete": [_HANDLE],
    "MessageNewFromSerializedJson": [_Out(_HANDLE), _TEXT, c_size_t],
    "MessageSerializeToJson": [_HANDLE, _Out(c_void_p), _Out(c_size_t)],
    "ModelAutoCompleteConfig": [_HANDLE, _Out(c_bool)],
    "ModelConfig": [_HANDLE, c_uint32, _Out(_HANDLE)],
    "ModelName": [_HANDLE, _Out(_TEXT)],
    "ModelRepository": [_HANDLE, _Out(c_int), _Out(_TEXT)],
    "ModelSetConfig": [_HANDLE, c_uint32, _HANDLE],
    "ModelVersion": [_HANDLE, _Out(c_uint64)],
    "InferenceRequestTimeoutMicroseconds": [_HANDLE, _Out(c_uint64)],
    "RequestCorrelationId": [_HANDLE, _Out(c_uint64)],
    "RequestCorrelationIdString": [_HANDLE, _Out(_TEXT)],
    "RequestFlags": [_HANDLE, _Out(c_uint32)],
    "RequestId": [_HANDLE, _Out(_TEXT)],
    "RequestInputByIndex": [_HANDLE, c_uint32, _Out(_HANDLE)],
    "RequestInputCount": [_HANDLE, _Out(c_uint32)],
    "RequestIsCancelled": [_HANDLE, _Out(c_bool)],
    "RequestOutputCount": [_HANDLE, _Out(c_uint32)],
    "RequestOutputName": [_HANDLE, c_uint32, _Out(_TEXT)],
    "RequestParameter": [_HANDLE, c_uint32, _Out(_TEXT), _Out(c_int), _Out(c_void_p)],
    "RequestParameterCount": [_HANDLE, _Out(c_uint32)],
    # Its name, type, shape, dimensions, bytes and buffers.
    "InputProperties": [_HANDLE, *map(_Out, (_TEXT, c_int, _SHAPE, c_uint32, c_uint64, c_uint32))],
    # The last two are the kind of memory and its GPU. An output's are read too, as a wish.
    "InputBuffer": [_HANDLE, c_uint32, *map(_Out, (c_void_p, c_uint64, c_int, c_int64))],
    "OutputBuffer": [_HANDLE, _Out(c_void_p), c_uint64, POINTER(c_int), POINTER(c_int64)],
    "ResponseDelete": [_HANDLE],
    "ResponseNew": [_Out(_HANDLE), _HANDLE],
    "ResponseOutput": [_HANDLE, _Out(_HANDLE), _TEXT, c_int, _SHAPE, c_uint32],
    "ResponseSetBoolParameter": [_HANDLE, _TEXT, c_bool],
    "ResponseSetIntParameter": [_HANDLE, _TEXT, c_int64],
    "ResponseSetStringParameter": [_HANDLE, _TEXT, _TEXT],
}
# By Triton's number for a parameter's type, but for 0, a string.
PARAMETER_TYPES: dict[int, Any] = {1: c_int64, 2: c_bool, 3: c_double}
GPU_MEMORY = 2

# How ctypes' prototypes mark a parameter.
_GIVEN, _WRITTEN = (1,), (2,)

# What those prototypes take for a library.
_library = SimpleNamespace(_handle=None)


class CallFailed(TritonModelException):
    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def connect(library: int) -> None:
    """`library` is dlopen's handle for the server's."""
    _library._handle = library


def encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def is_logged(level: int) -> bool:
    return bool(_function("TRITONSERVER_LogIsEnabled", c_bool, c_int)(level))


@functools.cache
def _function(name: str, result: Any, *parameters: Any) -> Any:
    kinds = [POINTER(each.kind) if type(each) is _Out else each for each in parameters]
    marks = tuple(_WRITTEN if type(each) is _Out else _GIVEN for each in parameters)
    try:
        return ctypes.CFUNCTYPE(result, *kinds)((name, _library), marks)  # type: ignore[arg-type]
    except AttributeError:
        raise TritonModelException(f"This Triton is too old: it has no {name}.") from None


def _check(error: int | None, function: object, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    if not error:
        return arguments
    message = _function("TRITONSERVER_ErrorMessage", _TEXT, _HANDLE)(error)
    code = _function("TRITONSERVER_ErrorCode", c_int, _HANDLE)(error)
    _function("TRITONSERVER_ErrorDelete", None, _HANDLE)(error)
    raise CallFailed(message.decode(errors="replace"), code)


class _Functions:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _PARAMETERS:
            raise AttributeError(name)
        function: Any = _function(self._prefix + name, _HANDLE, *_PARAMETERS[name])
        function.errcheck = _check
        setattr(self, name, function)
        return function  # type: ignore[no-any-return]


server, backend = _Functions("TRITONSERVER_"), _Functions("TRITONBACKEND_")
