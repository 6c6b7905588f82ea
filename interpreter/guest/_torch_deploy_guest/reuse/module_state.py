"""The Python state of the modules that stay: their names, classes, registries and caches."""

import collections
import contextlib
import enum
import functools
import sys
import types
from _thread import _local
from collections.abc import Iterable, Iterator
from typing import Any

from _torch_deploy_guest.reuse.snapshots import Snapshots

# These describe threads, children or native code, which a snapshot would not take back with it.
_SELF_MANAGED = (
    "_frozen_importlib",
    "_torch_deploy_",
    "_weakrefset",
    "importlib._bootstrap",
    "multiprocessing.forkserver",
    "multiprocessing.resource_",
    "torch._classes",
    "torch._dynamo",
    "torch._inductor",
    "torch._ops",
    "torch.classes",
    "torch.ops",
    "torch_deploy",
    "triton",
    "weakref",
)
# Parts of those that hold nothing but settings.
_SETTINGS = (".config", "._dynamo.backends.registry")
_SPARED_NAMES = {
    "sys": {"modules", "path_importer_cache"},
    "threading": {"_active", "_dangling", "_limbo", "_main_thread", "_shutdown_locks"},
    "torch.cuda": {"_initialized", "default_generators"},
}
# From a module's names to an object, to that one's attributes, and to their contents.
_DEPTH = 3
_CONTAINERS = {dict, list, set, collections.OrderedDict, collections.defaultdict}
_IMMUTABLE_CLASS = 1 << 8
_CACHE = type(functools.cache(id))
_STATELESS = (types.FunctionType, types.BuiltinFunctionType, types.MethodType, str, int, tuple)

_snapshots = Snapshots()
_caches: list[Any] = []
_spared: dict[int, Iterable[str]] = {}
keeping_changes = _snapshots.keeping_changes


def note(modules: dict[str, Any]) -> None:
    """Takes snapshots of modules that have just been imported."""
    seen = set(map(id, [*_snapshots.containers, *_caches, sys.modules]))
    for name, module in modules.items():
        names = _attributes_of(module)
        if names is None or id(names) in seen or _manages_itself(name):
            continue
        spared = _SPARED_NAMES.get(name, ())
        if spared:
            _spared[id(names)] = spared
        seen.update([id(names), *(id(names.get(each)) for each in spared)])
        _snapshots.add(names)
        for value in list(names.values()):
            _note_value(value, _DEPTH, seen)


def restore() -> None:
    _snapshots.restore(_spared)
    for cache in _caches:
        cache.cache_clear()


@contextlib.contextmanager
def noting_loggers(logging: Any) -> Iterator[None]:
    """Around its import. Loggers stay, as any module may hold one, and are put back as created."""
    yield
    manager = logging.Logger.manager
    link = manager._fixupParents

    def link_and_note(logger: Any) -> None:
        link(logger)
        _spared[id(vars(logger))] = ("parent",)
        for container in (vars(logger), logger.handlers, logger.filters, logger._cache):
            _snapshots.add(container)

    manager._fixupParents = link_and_note
    manager.loggerDict = type("Loggers", (dict,), {"__slots__": ()})()  # not among _CONTAINERS


def _manages_itself(module: object) -> bool:
    is_named = isinstance(module, str) and module.startswith(_SELF_MANAGED)
    return is_named and not str(module).endswith(_SETTINGS)


def _has_own_state(kind: type) -> bool:
    """Not modules, which have their turn, nor threads, nor constants such as enums and types."""
    if issubclass(kind, types.ModuleType | enum.Enum | staticmethod | classmethod):
        return False
    return kind.__module__ not in ("threading", "typing") and not _manages_itself(kind.__module__)


def _attributes_of(value: Any) -> dict[str, Any] | None:
    """It runs none of the object's code, which for a lazy one would load something."""
    base: Any = _local if issubclass(type(value), _local) else object
    try:
        found = base.__getattribute__(value, "__dict__")
    except Exception:
        return None
    return found if type(found) is dict else None


def _note_value(value: Any, depth: int, seen: set[int]) -> None:
    kind = type(value)
    if not depth or issubclass(kind, _STATELESS) or id(value) in seen:
        return
    inner: Iterable[Any] = ()
    if kind is _CACHE:
        _caches.append(value)
    elif kind in _CONTAINERS:
        _snapshots.add(value)
        inner = value.values() if isinstance(value, dict) else ()
    elif issubclass(kind, type):
        if value.__flags__ & _IMMUTABLE_CLASS or _manages_itself(vars(value).get("__module__")):
            return
        _snapshots.add(value)
        inner = vars(value).values()
    elif kind.__dictoffset__ or issubclass(kind, _local):
        if _has_own_state(kind) and (attributes := _attributes_of(value)) is not None:
            _note_value(attributes, depth, seen)
        return
    else:
        return
    seen.add(id(value))
    for each in list(inner):
        _note_value(each, depth - 1, seen)
