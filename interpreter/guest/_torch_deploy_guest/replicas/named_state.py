"""The globals and class attributes that a module's code may read, found by the names in it.

Installed packages are left out: every call would have to look through much of them.
"""

import functools
import itertools
import operator
import os
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from _torch_deploy_importer import FOLDERS, FROZEN_FOLDER, names_in

# Python and torch call these for code that does not name them.
_IMPLICIT = ("forward", "__call__", "__getattr__", "__getitem__", "__iter__")


def _is_users(module_name: object) -> bool:
    spec = getattr(sys.modules.get(str(module_name).partition(".")[0]), "__spec__", None)
    if not spec:
        return True
    places = spec.submodule_search_locations or [spec.origin or ""]
    is_installed = any(_is_installation(os.path.dirname(place)) for place in places)
    return not is_installed and spec.origin not in ("built-in", "frozen")


@functools.cache
def _is_installation(folder: str) -> bool:
    """Whether its modules came with the payload, or from wheels."""
    if folder.startswith(FROZEN_FOLDER) or folder.endswith(("site-packages", "dist-packages")):
        return True
    if f"{folder}/".startswith(FOLDERS) and names_in(folder):
        return True
    return os.path.isdir(folder) and any(name.endswith(".dist-info") for name in os.listdir(folder))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, str):  # It may be for getattr.
            yield constant
        elif isinstance(constant, types.CodeType):
            yield from _names_in(constant)


class NamedState:
    """Looks up every name that it has met in every namespace that it has met."""

    def __init__(self) -> None:
        self._names = dict.fromkeys(_IMPLICIT)
        self._met: set[int] = set()
        self._spaces: list[Mapping[str, Any]] = [sys.modules]  # for imports within a function
        self._getters: list[Any] = []
        self._keys: list[str] = []

    def read(self) -> tuple[Iterable[Any], Iterable[int]]:
        """The values, and the sizes that tell of a new one."""
        return map(operator.call, self._getters, self._keys), map(len, self._spaces)

    def reached_from(self, item: Any) -> list[Any]:
        """The names and values that are known only now that `item` is."""
        kind, found = type(item), list[Any]()
        for each in item.__mro__ if issubclass(kind, type) else kind.__mro__:
            found += self._add_space(each, vars(each), each.__module__)
        if kind is types.ModuleType:
            found += self._add_space(vars(item), vars(item), item.__name__)
        elif kind is types.FunctionType and _is_users(module := item.__globals__.get("__name__")):
            names = {name: None for name in _names_in(item.__code__) if name not in self._names}
            self._names |= names
            found += self._look_up(self._spaces, names)
            found += self._add_space(item.__globals__, item.__globals__, module)
        return found

    def _add_space(self, owner: object, space: Mapping[str, Any], module_name: object) -> list[Any]:
        if id(owner) in self._met:
            return []
        self._met.add(id(owner))
        if not _is_users(module_name):
            return []
        self._spaces.append(space)
        return self._look_up([space], self._names)

    def _look_up(self, spaces: list[Mapping[str, Any]], names: Iterable[str]) -> list[Any]:
        found: list[Any] = []
        for space, name in itertools.product(spaces, names):
            if name in space:
                self._getters.append(space.get)
                self._keys.append(name)
                found += name, space[name]
        return found
