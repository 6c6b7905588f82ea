"""Imports the files that travel in the payload, as if they lay below sys.prefix.

This runs before any other Python code, under the name `encodings`, so it can use only built-in
modules. Files of the same paths on disk, if there are any, are never read.
"""

import _frozen_importlib as bootstrap
import _frozen_importlib_external as external
import _imp
import sys

from _torch_deploy_native import list_files, read_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from importlib.machinery import ModuleSpec
    from importlib.resources.abc import TraversableResources
    from types import ModuleType

ROOT = sys.prefix + "/"


def contents_of(path: str) -> memoryview | None:
    return read_file(path[len(ROOT) :]) if path.startswith(ROOT) else None


def names_in(folder: str) -> list[str]:
    return list_files(folder[len(ROOT) :] + "/") if folder.startswith(ROOT) else []


class EmbeddedLoader(external.SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        contents = contents_of(path)
        if contents is None:
            raise FileNotFoundError(2, "No such file in the payload", path)
        return bytes(contents)

    def path_stats(self, path: str) -> dict[str, int]:
        return {"mtime": 0, "size": len(contents_of(path) or b"")}

    def set_data(self, path: str, data: object, *, _mode: int = 0) -> None:
        """Writes no .pyc file, even where a program has switched that on."""

    def get_resource_reader(self, name: str) -> "TraversableResources":  # type: ignore[override]
        from _torch_deploy_guest.boot.resources import EmbeddedResources

        return EmbeddedResources(self.path.rpartition("/")[0], contents_of, names_in)


class EmbeddedExtensionLoader(external.ExtensionFileLoader):
    def create_module(self, spec: "ModuleSpec") -> "ModuleType":
        if self.path.startswith(FROZEN_FOLDER):
            from _torch_deploy_guest.boot.frozen import load_torch_for

            load_torch_for(self.path)
        return super().create_module(spec)


class EmbeddedFinder:
    """The finder of one folder, and the path hook that makes it."""

    def __init__(self, path: str) -> None:
        if not path.startswith(FOLDERS) or not names_in(path):
            raise ImportError("not a folder of the payload", path=path)
        self.path = path

    def find_spec(self, name: str, target: object = None) -> "ModuleSpec | None":
        stem = f"{self.path}/{name.rpartition('.')[2]}"
        for base, package in ((stem + "/__init__", [stem]), (stem, None)):
            for suffix, loader in LOADERS:
                if contents_of(path := base + suffix) is not None:
                    return external.spec_from_file_location(
                        name, path, loader=loader(name, path), submodule_search_locations=package
                    )
        if not names_in(stem):
            return None
        portion = bootstrap.ModuleSpec(name, None)  # of a namespace package
        portion.submodule_search_locations = [stem]
        return portion

    def iter_modules(self, prefix: str = "") -> "Iterator[tuple[str, bool]]":
        """For pkgutil."""
        for stem in sorted({name.partition(".")[0] for name in names_in(self.path)}):
            spec = self.find_spec(stem) if stem != "__init__" else None
            if spec and spec.loader:
                yield prefix + stem, spec.submodule_search_locations is not None

    def invalidate_caches(self) -> None:
        """The payload never changes."""


FROZEN_FOLDER = ROOT + "frozen"
FOLDERS = (*sys.path, FROZEN_FOLDER)
LOADERS = [
    *((suffix, EmbeddedExtensionLoader) for suffix in _imp.extension_suffixes()),
    (".py", EmbeddedLoader),
]

# The frozen modules, such as os, take their __file__ from this.
sys._stdlib_dir = sys.path[0]  # type: ignore[attr-defined]
if zipimport := sys.modules.get("zipimport"):  # It came too early for that.
    zipimport.__file__ = sys.path[0] + "/zipimport.py"
    zipimport.__spec__.loader_state.filename = zipimport.__file__  # type: ignore[union-attr]
sys.path_hooks.insert(0, EmbeddedFinder)
sys.modules["_torch_deploy_importer"] = sys.modules.pop("encodings")
bootstrap._load_unlocked(external.PathFinder.find_spec("encodings"))  # type: ignore[attr-defined]
