"""What the host can ask of an interpreter. Each takes a Call and the request's fields."""

from collections.abc import Callable
from typing import Any

import torch_deploy._context

from _torch_deploy_guest import objects, session
from _torch_deploy_guest.calls import Call


def call(request: Call, target: int, path: str, result: int) -> Any:
    args, kwargs = request.arguments()
    function = objects.resolve(target, path)
    with session.call_context():
        return function(*args, **kwargs)


def control(request: Call, target: int, path: str, result: int) -> Any:
    """A call of the runtime's own, outside inference mode."""
    args, kwargs = request.arguments()
    return objects.resolve(target, path)(*args, **kwargs)


def get(request: Call, target: int, path: str, result: int) -> Any:
    return objects.resolve(target, path)


def create(request: Call, target: int, path: str, result: int) -> None:
    """Runs a factory, and keeps what it returns."""
    from _torch_deploy_guest import graph_capture
    from _torch_deploy_guest.shared_values import SharedValues

    graph_capture.has_captured = False
    torch_deploy._context.load_shared = SharedValues(result).load
    try:
        objects.kept[result] = control(request, target, path, result)
    finally:
        torch_deploy._context.load_shared = None


def open_stream(request: Call, target: int, path: str, result: int) -> None:
    objects.kept[result] = iter(call(request, target, path, result))


def next_item(request: Call, target: int, path: str, result: int) -> tuple[Any, ...]:
    """Returns (item,), or () at the end."""
    with session.call_context():
        for item in objects.kept[target]:
            return (item,)
    return ()


OPERATIONS: dict[str, Callable[[Call, int, str, int], Any]] = {
    operation.__name__: operation
    for operation in (call, control, get, create, open_stream, next_item)
}
