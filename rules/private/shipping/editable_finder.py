"""The import hook of an editable install. develop.py copies this file into the environment."""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType


class Loader(ExtensionFileLoader):
    """An installed module finds torch's libraries beside itself. This one needs them loaded."""

    def __init__(self, name: str, path: str, libraries: list[str]) -> None:
        super().__init__(name, path)
        self._libraries = libraries

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        for library in self._libraries:
            site = os.path.dirname(importlib.import_module("torch").__path__[0])
            if os.path.exists(path := os.path.join(site, library)):
                importlib.import_module("ctypes").CDLL(path)
        return super().create_module(spec)


class Finder:
    """`modules` has the file of each native module, and the libraries of torch that it needs.

    `packages` has each package's link to its __init__.py.
    """

    def __init__(
        self, modules: dict[str, tuple[str, list[str]]], packages: dict[str, str], target: str
    ) -> None:
        self._modules, self._packages, self._target = modules, packages, target

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._modules:
            file, libraries = self._modules[name]
            if not os.path.exists(file):
                raise ImportError(
                    f"{name} is an editable install, and Bazel no longer has its file. Run"
                    f" `bazel build {self._target}`, or install it again.",
                    name=name,
                )
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin == file:
                spec.loader = Loader(name, file, libraries)
                return spec
        elif name in self._packages and os.path.islink(link := self._packages[name]):
            # Built files lie only beside the link, and new ones only beside the source.
            folders = [os.path.dirname(link), os.path.dirname(os.readlink(link))]
            spec = PathFinder.find_spec(name, path)
            ours = map(os.path.realpath, folders)
            # Another package of the name may come first on the path, as a test's runfiles do.
            if spec and spec.origin and os.path.realpath(os.path.dirname(spec.origin)) in ours:
                spec.submodule_search_locations = folders
                return spec
        return None


def install(finder: Finder) -> None:
    sys.meta_path.insert(0, finder)
