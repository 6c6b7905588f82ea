"""Enters a context around the import of a module, whenever that comes."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType

Context = Callable[[ModuleType], AbstractContextManager[None]]


class _Watcher:
    def __init__(self, name: str, context: Context) -> None:
        self._name = name
        self._context = context
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and (loader := spec.loader):
            execute = loader.exec_module

            def execute_in_context(module: ModuleType) -> None:
                del loader.exec_module
                with self._context(module):
                    execute(module)
                sys.meta_path.remove(self)

            loader.exec_module = execute_in_context  # type: ignore[method-assign]
        return spec


def around_import(name: str, context: Context) -> None:
    sys.meta_path.insert(0, _Watcher(name, context))
