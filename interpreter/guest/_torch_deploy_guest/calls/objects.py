"""The objects that this interpreter keeps for the host, by number."""

import importlib
import itertools
import sys
from typing import Any

from _torch_deploy_wire import context, main_module
from _torch_deploy_wire.errors import InterpreterLost

# The host numbers what it asks us to keep. Our own numbers start where its never reach.
_handle_numbers = itertools.count(1 << 62)
kept: dict[int, Any] = {}
# The host sets this bit in the number of a client, for which nothing is kept.
_CLIENT_BIT = 1 << 61


def set_member_id(id: int) -> None:
    context.member_id = id


def keep(number: int, value: Any) -> None:
    kept[number] = value


def keep_as_handle(value: Any) -> int:
    keep(number := next(_handle_numbers), value)
    return number


def copy(tensor: Any) -> Any:
    """The host calls this for a tensor on a GPU."""
    return tensor.clone()


def drop(number: int) -> None:
    kept.pop(number, None)


def root_of(number: int, path: str) -> tuple[Any, str]:
    """A kept object or, if the number is 0, the module of "module:path". And the path from it."""
    if number & _CLIENT_BIT:
        from _torch_deploy_guest.calls.clients import Client

        return Client(number, path), ""
    if number:
        if number not in kept:
            raise InterpreterLost("This interpreter was replaced before that object was made.")
        return kept[number], path
    module, colon, rest = path.partition(":")
    if not colon or not module:
        raise ValueError(f"{path!r} is not of the form 'package.module:name'")
    if module == main_module.GUEST_NAME:
        return main_module.find(rest), ""
    return sys.modules.get(module) or importlib.import_module(module), rest


def follow(found: Any, path: str) -> Any:
    for name in path.split("."):
        if name:
            found = getattr(found, name)
    return found


def resolve(number: int, path: str) -> Any:
    return follow(*root_of(number, path))
