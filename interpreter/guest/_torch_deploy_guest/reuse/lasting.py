"""Tells the imports that outlast a pool from the rest, and notes what they do.

Native code cannot be unloaded. So the standard library stays, and so do extensions, installed
packages that have any, and whatever those import. What their imports change is how they are "as
new". Any other change is the pool's, and is undone.
"""

import _frozen_importlib as bootstrap
import _thread
import contextlib
import contextvars
import ctypes
import importlib
import sys
import weakref
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

from _torch_deploy_wire import main_module

from _torch_deploy_guest.reuse import module_state, origins, settings

_MANY_MODULES = 200

modules: dict[str, Any] = {}
# The files of those that are not the runtime's, as they were when they were loaded.
stamps: dict[str, origins.Stamp] = {}
# The top-level names of those that stay in sys.modules. The others are parts of the user's code,
# and come back when they are imported.
packages: set[str] = set()
# What their imports have started, registered and set.
threads: set[int] = set()
finalizers: set[Any] = set()
context = contextvars.Context()

# Those that were not imported by a lasting module, so that no snapshot has them in their package.
_outermost: list[str] = []
_passing: set[str] = set()
_importing_threads: set[int] = set()
_lock = _thread.RLock()
_while_any_imports = contextlib.ExitStack()
_load = bootstrap._load_unlocked  # type: ignore[attr-defined]


def watch_imports() -> None:
    """Once. All that has been imported so far stays."""
    # Warnings and tracebacks then skip this frame, as they do importlib's own.
    code = _load_and_note.__code__
    _load_and_note.__code__ = code.replace(co_filename=_load.__code__.co_filename)
    bootstrap._load_unlocked = _load_and_note  # type: ignore[attr-defined]
    packages.update(map(_top, sys.modules))
    _keep(dict(sys.modules))


def is_importing() -> bool:
    """Whether this thread is in a lasting import."""
    return _thread.get_ident() in _importing_threads


def unload_others() -> None:
    """Forgets the modules that need not last, so that the next import reads their files again."""
    for name in list(sys.modules):
        if name in modules and _top(name) in packages:
            continue
        module = sys.modules.pop(name)
        package, _, last = name.rpartition(".")
        siblings = getattr(sys.modules.get(package), "__dict__", {})
        if last in siblings and siblings[last] is module:
            del siblings[last]
    if linecache := sys.modules.get("linecache"):
        linecache.checkcache()
    importlib.invalidate_caches()


def restore() -> None:
    """Puts the lasting modules back as their imports left them."""
    _passing.clear()
    origins.forget_folders()
    staying = {name: module for name, module in modules.items() if _top(name) in packages}
    sys.modules.update(staying)
    module_state.restore()
    for name in _outermost:
        package, _, last = name.rpartition(".")
        if name in staying and package in staying:
            vars(staying[package]).setdefault(last, staying[name])


def _top(name: str) -> str:
    return name.partition(".")[0]


def _load_and_note(spec: ModuleSpec) -> Any:
    name = spec.name
    if name in modules and _top(name) not in packages and stamps.get(name, [0])[0] == spec.origin:
        return sys.modules.setdefault(name, modules[name])
    if is_importing():
        return _load(spec)
    if not _must_last(spec):
        _passing.add(name)
        return _load(spec)
    _outermost.append(name)
    with keeping_effects():
        return _load(spec)


def _must_last(spec: ModuleSpec) -> bool:
    if spec.name in modules:  # Somebody has taken it out of sys.modules, and wants another.
        return False
    if origins.is_in_runtime(spec) or origins.is_extension(spec):
        return True
    if "." in spec.name:
        return _top(spec.name) in packages
    return origins.is_installed(spec) and origins.has_native_code(spec)


@contextlib.contextmanager
def keeping_effects() -> Iterator[None]:
    """For a lasting import, or anything else that cannot be undone."""
    with _lock:
        _importing_threads.add(_thread.get_ident())
        if len(_importing_threads) == 1:
            _while_any_imports.enter_context(_noting_effects())
    variables = contextvars.copy_context()
    try:
        yield
    finally:
        with _lock:
            for variable, value in contextvars.copy_context().items():
                if variable not in variables or variables[variable] is not value:
                    context.run(variable.set, value)
            try:
                if len(_importing_threads) == 1:
                    _while_any_imports.close()
            finally:
                _importing_threads.remove(_thread.get_ident())


@contextlib.contextmanager
def _noting_effects() -> Iterator[None]:
    registry = weakref.finalize._registry  # type: ignore[attr-defined]
    old_names, old_threads = set(sys.modules), set(sys._current_frames())
    old_finalizers = set(registry)
    with module_state.keeping_changes():
        yield
    threads.update(sys._current_frames().keys() - old_threads)
    finalizers.update(registry.keys() - old_finalizers)
    old_names |= _passing  # Other threads may have imported some meanwhile.
    _keep({name: module for name, module in sys.modules.copy().items() if name not in old_names})
    if len(sys.modules) - len(old_names) > _MANY_MODULES:  # Their snapshots have left gaps.
        ctypes.CDLL(None).malloc_trim(0)


def _keep(fresh: dict[str, Any]) -> None:
    fresh = {name: module for name, module in fresh.items() if name not in main_module.NAMES}
    modules.update(fresh)
    for name, module in fresh.items():
        if spec := _spec_of(module):
            is_in_runtime = origins.is_in_runtime(spec)
            if "." not in name and (is_in_runtime or origins.is_installed(spec)):
                packages.add(name)
            if spec.has_location and not is_in_runtime and spec.name == name:
                stamps[name] = origins.stamp_of(spec.origin or "")
        elif "." not in name:
            packages.add(name)
    module_state.note(fresh)
    settings.note(fresh)
    if _passing and (needed := set(_packages_used_by(fresh))):
        names = {name for name in sys.modules.copy() if _top(name) in needed} - modules.keys()
        _passing.difference_update(names)
        if names:
            _keep({name: sys.modules[name] for name in names})


def _spec_of(module: Any) -> ModuleSpec | None:
    if not issubclass(type(module), ModuleType):
        return None
    spec: ModuleSpec | None = object.__getattribute__(module, "__dict__").get("__spec__")
    return spec


def _packages_used_by(fresh: dict[str, Any]) -> Iterator[str]:
    """Installed ones that had been imported already. A second copy would not go with the first."""
    names = set()
    for module in (each for each in fresh.values() if type(each) is ModuleType):
        for value in list(vars(module).values()):
            if type(value) is FunctionType or issubclass(type(value), type):
                names.add(str(getattr(value, "__module__", "")))
            elif spec := _spec_of(value):
                names.add(spec.name)
    for name in set(map(_top, names)) & _passing:
        spec = _spec_of(sys.modules.get(name))
        if spec and origins.is_installed(spec) and not getattr(spec, "_initializing", False):
            yield name
