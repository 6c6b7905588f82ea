"""Joins frozen packages with their parts on disk. Imported only by a payload that has some.

In Bazel a package is spread over many targets, and only some of them may be frozen.
"""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, NamespaceLoader, PathFinder
from types import ModuleType
from typing import Any

from _torch_deploy_importer import FROZEN_FOLDER, contents_of, names_in


def _portions(package: str) -> list[str]:
    """A package's folders in the payload and on disk, or none if no part of it is frozen."""
    below = "/" + package.replace(".", "/")
    folders = [folder + below for folder in sys.path if isinstance(folder, str)]
    if not any(folder.startswith(FROZEN_FOLDER) and names_in(folder) for folder in folders):
        return []
    return [folder for folder in folders if names_in(folder) or os.path.isdir(folder)]


class _NamespaceLoader(NamespaceLoader):
    """Python's own looks for resources on disk alone."""

    def __init__(self, folders: Any) -> None:
        self._path = folders

    def get_resource_reader(self, module: object) -> Any:
        from pathlib import Path

        from _torch_deploy_guest.boot.resources import EmbeddedResources, MergedResources

        return MergedResources(
            [
                EmbeddedResources(folder, contents_of, names_in)
                if names_in(folder)
                else Path(folder)
                for folder in self._path
            ]
        )


class _JoiningFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is None:
            spec = PathFinder.find_spec(name) if _portions(name) else None
        elif portions := _portions(name.rpartition(".")[0]):
            spec = PathFinder.find_spec(name, list(dict.fromkeys([*portions, *path])))
        else:
            return None
        if spec and not spec.loader:
            spec.loader = _NamespaceLoader(spec.submodule_search_locations)
        return spec


def load_torch_for(extension: str) -> None:
    """An extension in memory has no folder from which its RPATH could lead to torch."""
    import re

    if re.search(rb"\0lib(c10|torch)\w*\.so\0", contents_of(extension) or b""):
        importlib.import_module("torch")


sys.meta_path.insert(sys.meta_path.index(PathFinder), _JoiningFinder())
