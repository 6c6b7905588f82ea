"""What the host can ask of an interpreter. Each takes a Call and the request's fields."""

from collections.abc import Callable
from typing import Any

from _torch_deploy_wire import context

from _torch_deploy_guest.boot import session
from _torch_deploy_guest.calls import objects
from _torch_deploy_guest.calls.call import Call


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
    from _torch_deploy_guest.replicas.shared_values import SharedValues
    from _torch_deploy_guest.torch_patches import graph_capture

    graph_capture.has_captured = False
    context.load_shared = SharedValues(result).load
    try:
        objects.kept[result] = control(request, target, path, result)
    finally:
        context.load_shared = None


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
