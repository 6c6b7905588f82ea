"""Editions of the user's packages, for `reload(modules=...)`.

Each object runs with the modules that it was made with, so old replicas still import and pickle by
their own names while new ones are made, and after that has failed.
"""

import importlib
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any

from _torch_deploy_wire import main_module

from _torch_deploy_guest.reuse import lasting, origins

# The modules of one top-level package, by name.
Edition = dict[str, Any]
# An edition for each package that has been reloaded.
Code = dict[str, Edition]

# What sys.modules has, and what functions and new objects get.
active: Code = {}
_current: Code = {}
_of_object: dict[int, Code] = {}
_known_module_count = 0
_reloaded: set[str] = set()


def activate_for(number: int) -> None:
    if _current:
        activate(_of_object.get(number, _current))


def note_object(number: int) -> None:
    if _current:
        _of_object[number] = active


def forget_object(number: int) -> None:
    _of_object.pop(number, None)


def renew(number: int, names: Sequence[str], older_objects: Iterable[int]) -> None:
    """Activates code without these modules, for the object that is about to be made."""
    _check(names)
    activate(_current)
    for number_of_older in older_objects:
        _of_object.setdefault(number_of_older, _current)
    for package in {_top(name) for name in names} - _current.keys():
        _current[package] = {}
        for code in _of_object.values():
            code[package] = _current[package]
    _note_imports(is_sure=True)
    _reloaded.update(names)
    fresh = dict(_current)
    for package in map(_top, names):
        fresh[package] = {n: each for n, each in fresh[package].items() if not _is_in(n, names)}
    _of_object[number] = fresh
    activate(fresh)
    if _SourceFinder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _SourceFinder)
    if linecache := sys.modules.get("linecache"):
        linecache.checkcache()
    importlib.invalidate_caches()


def make_current(number: int) -> None:
    """The host calls this once every interpreter has made its replica."""
    global _current
    _current = _of_object.get(number, _current)


def forget_all() -> None:
    global active, _current
    active, _current = {}, {}
    _of_object.clear()
    _reloaded.clear()


def activate(code: Code) -> None:
    global active, _known_module_count
    if code is active:
        return
    _note_imports(is_sure=False)
    for package, edition in active.items():
        if (wanted := code.setdefault(package, edition)) is not edition:
            _swap(edition, wanted)
    active, _known_module_count = code, len(sys.modules)


def _note_imports(*, is_sure: bool) -> None:
    if is_sure or len(sys.modules) != _known_module_count:
        for package, edition in active.items():
            edition.update(_imported(package))


def _swap(old: Edition, new: Edition) -> None:
    for name, module in old.items():
        parent, _, last = name.rpartition(".")
        siblings = getattr(new.get(parent), "__dict__", {})
        if new.get(name) is not module:
            sys.modules.pop(name, None)
            if siblings.get(last) is module:  # `from package import name` would take it.
                del siblings[last]
    sys.modules.update(new)
    for name, module in new.items():
        parent, _, last = name.rpartition(".")
        getattr(new.get(parent), "__dict__", {}).setdefault(last, module)


def _imported(package: str) -> Edition:
    return {name: module for name, module in sys.modules.copy().items() if _top(name) == package}


def _top(name: str) -> str:
    return name.partition(".")[0]


def _is_in(name: str, packages: Iterable[str]) -> bool:
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def _check(names: Sequence[str]) -> None:
    for name in names:
        if name in main_module.NAMES:
            raise ValueError("modules cannot name the main script. Move its code into a module.")
        if _top(name) in lasting.packages:
            raise ValueError(
                f"modules names {name!r}, which cannot be imported again: it is a part of Python,"
                " or of a package with native code, or one of those uses it. Restart the process."
            )
        if not name or (name not in sys.modules and not origins.find(name)):
            raise ValueError(f"modules names {name!r}, and there is no such module.")
    for name, stamp in lasting.stamps.items():
        if _is_in(name, names) and origins.stamp_of(stamp[0]) != stamp:
            raise ValueError(
                f"{stamp[0]} has changed, and cannot be unloaded. Restart the process."
            )


class _SourceLoader(SourceFileLoader):
    def path_stats(self, path: str) -> Any:
        raise OSError  # A .pyc would pass for current after an edit within the same second.


class _SourceFinder:
    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if _is_in(name, _reloaded) else None
        if not spec or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _SourceLoader(name, spec.loader.path)
        return spec
