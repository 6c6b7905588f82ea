"""Refuses an initializer or an update whose change would be lost.

A function that interpreters cannot import gets a copy of its globals and its closure with each
call. If it changes an object among those, later calls see the old one, and nothing else says so.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from _torch_deploy_wire import by_value


def refusing(function: Callable[..., Any] | None) -> Callable[..., Any] | None:
    """What to send in place of a function that is called for its effect."""
    if type(function) is FunctionType and not by_value.is_importable(function):
        return functools.partial(_call_and_compare, function)
    return function


def _call_and_compare(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    copies = _copies_of(function)
    before = {name: list(_contents(value, set())) for name, value in copies.items()}
    result = function(*args, **kwargs)
    for name, value in copies.items():
        if [*map(id, _contents(value, set()))] != [*map(id, before[name])]:
            raise TypeError(
                f"{function.__name__} changes {name!r}, but only its own copy, as interpreters"
                " cannot import it. Later calls would not see the change. Move the function to the"
                " top level of a module, or keep the state in an object from replicate()"
            )
    return result


def _copies_of(function: FunctionType) -> dict[str, Any]:
    """Its globals include those of the other functions of its module that came with it."""
    copies = {name: each for name, each in function.__globals__.items() if name[:2] != "__"}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            copies[name] = cell.cell_contents
    return copies


def _contents(value: Any, seen: set[int]) -> Iterator[Any]:
    """All that is in plain data. A library's object, such as a queue, may be changed on purpose."""
    yield value
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: Any = ()
    if isinstance(value, dict):
        parts = [*value, *value.values()]
    elif isinstance(value, list | tuple | set):
        parts = value
    elif _is_record(type(value)):
        parts = getattr(value, "__dict__", {}).values()
    for part in parts:
        yield from _contents(part, seen)


def _is_record(kind: type) -> bool:
    """A namespace, or a class of the user's that came with the function."""
    is_namespace = kind.__name__ in ("Namespace", "SimpleNamespace")
    return is_namespace or by_value.reduce_borrowed_class(kind) is not NotImplemented
