"""A call's arguments on their way out, and its result or error on the way back."""

from __future__ import annotations

import concurrent.futures
import sys
from collections.abc import Callable, Mapping
from typing import Any

from _torch_deploy_wire import pickling
from _torch_deploy_wire.errors import PoolClosed, PoolError, QueueFull
from _torch_deploy_wire.tensors import export_tensor, import_tensor, is_plain, on_gpu

from torch_deploy._core import native

# In place of a pickle: the tensors are the arguments, or the one tensor is the result.
_ONLY_TENSORS = b"P"

# By Error::type().
_HOST_ERRORS: dict[str, type[BaseException]] = {
    "CancelledError": concurrent.futures.CancelledError,
    "InvalidArgument": ValueError,
    "PoolClosed": PoolClosed,
    "QueueFull": QueueFull,
    "SetupError": PoolError,
    "TimeoutError": TimeoutError,
}


def pack(
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    function: Callable[..., Any] | None = None,
) -> native.Message:
    """A `function` goes before the arguments, for operator.call."""
    if args and not kwargs and function is None and all(map(is_plain, args)):
        data, tensors, objects = _ONLY_TENSORS, list(args), list[native.Target]()
    else:
        kwargs = dict(kwargs or {})
        parts = [("the function", function), ("args", args), ("kwargs", kwargs)]
        values = args if function is None else (function, *args)
        data, tensors, objects = pickling.dumps((values, kwargs), parts)
    if tensors:
        _order_before_default_stream(on_gpu(tensors))
    return native.Message(data, [export_tensor(tensor) for tensor in tensors], objects)


def _order_before_default_stream(gpu_tensors: list[Any]) -> None:
    """An interpreter waits for that stream, whichever this thread is using."""
    for device in {tensor.device for tensor in gpu_tensors}:
        cuda = sys.modules["torch"].cuda
        if (current := cuda.current_stream(device)) != (default := cuda.default_stream(device)):
            default.wait_stream(current)


def result_of(task: native.Task, make_handle: Callable[[native.Target], Any]) -> Any:
    """Waits for the task."""
    data, capsules, objects = task.result()
    tensors = [import_tensor(*capsule) for capsule in capsules]
    if data == _ONLY_TENSORS:
        return tensors[0]
    return pickling.loads(data, tensors, lambda index, _: make_handle(objects[index]))


def exception_from(
    is_python: bool, name: str, message: str, traceback: str, pickled: bytes
) -> BaseException:
    """bindings.cc calls this for each C++ Error."""
    if is_python:
        return pickling.load_exception(name, message, traceback, pickled)
    return _HOST_ERRORS[name](message)
