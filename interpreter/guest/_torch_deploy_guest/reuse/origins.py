"""Where a module comes from, and what follows from that."""

import functools
import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder

from _torch_deploy_importer import FOLDERS, FROZEN_FOLDER, names_in

# A file, with its time of change and its size.
Stamp = tuple[str, int, int]


def is_in_runtime(spec: ModuleSpec) -> bool:
    """The standard library, our own modules, and those that are linked in."""
    origin = spec.origin or ""
    if origin in ("built-in", "frozen"):
        return True
    is_packed = origin.startswith(FOLDERS) and not origin.startswith(FROZEN_FOLDER)
    return is_packed and bool(names_in(os.path.dirname(origin)))


def is_extension(spec: ModuleSpec) -> bool:
    return isinstance(spec.loader, ExtensionFileLoader)


def is_installed(spec: ModuleSpec) -> bool:
    """Whether this top-level module came from a wheel or the like, and is not the user's code."""
    places = spec.submodule_search_locations or [spec.origin or ""]
    return any(_is_installation(os.path.dirname(place)) for place in places)


def has_native_code(spec: ModuleSpec) -> bool:
    return any(map(_has_library, spec.submodule_search_locations or ()))


def forget_folders() -> None:
    _is_installation.cache_clear()


@functools.cache
def _is_installation(folder: str) -> bool:
    if folder.startswith(FROZEN_FOLDER) or folder.endswith(("site-packages", "dist-packages")):
        return True
    return os.path.isdir(folder) and any(name.endswith(".dist-info") for name in os.listdir(folder))


def _has_library(folder: str) -> bool:
    if packed := names_in(folder):
        return any(name.endswith(".so") or _has_library(f"{folder}/{name}") for name in packed)
    walk = os.walk(folder, followlinks=True)
    return any(name.endswith(".so") for _, _, names in walk for name in names)


def stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:  # It is in the payload, or gone.
        return path, 0, 0
    return path, status.st_mtime_ns, status.st_size


def find(name: str) -> ModuleSpec | None:
    """What an import would load now. This imports nothing, not even the module's packages."""
    package, _, last = name.rpartition(".")
    if package:
        parent = find(package)
        return parent and PathFinder.find_spec(last, list(parent.submodule_search_locations or ()))
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
