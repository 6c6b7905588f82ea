"""The modules of InterpreterManager::registerModuleSource."""

import importlib.abc
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType


class RegisteredModules(importlib.abc.InspectLoader):
    def __init__(self) -> None:
        self._sources: dict[str, str] = {}
        sys.meta_path.insert(0, self)

    def add(self, name: str, source: str) -> None:
        self._sources[name] = source

    def remove_all(self) -> None:
        """The interpreter may go on to serve another manager."""
        sys.meta_path.remove(self)
        for name in self._sources:
            if getattr(sys.modules.get(name), "__loader__", None) is self:
                del sys.modules[name]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name in self._sources else None

    def is_package(self, name: str) -> bool:
        return any(other.startswith(name + ".") for other in self._sources)

    def get_source(self, name: str) -> str | None:
        return self._sources.get(name)

    def get_code(self, name: str) -> CodeType:
        # Tracebacks show no lines for a name in angle brackets.
        return compile(self._sources[name], f"registered:{name}", "exec", dont_inherit=True)
