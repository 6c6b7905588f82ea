"""Enters a context around the import of a module, whenever that comes."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

Context = Callable[[ModuleType], contextlib.AbstractContextManager[None]]

# By the name of a module that has not been imported yet.
_contexts: dict[str, list[Context]] = {}
_searched: set[str] = set()


class _Watcher:
    """Every import asks it, so one serves for all modules."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _contexts or name in _searched:
            return None
        _searched.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            _searched.discard(name)
        if spec and (loader := spec.loader):
            execute = loader.exec_module

            def execute_in_context(module: ModuleType) -> None:
                del loader.exec_module
                with contextlib.ExitStack() as stack:
                    for context in reversed(_contexts.get(name, [])):
                        stack.enter_context(context(module))
                    execute(module)
                _contexts.pop(name, None)

            loader.exec_module = execute_in_context  # type: ignore[method-assign]
        return spec


_watcher = _Watcher()


def around_import(name: str, context: Context) -> None:
    _contexts.setdefault(name, []).append(context)
    sys.meta_path[:] = [_watcher, *(each for each in sys.meta_path if each is not _watcher)]
