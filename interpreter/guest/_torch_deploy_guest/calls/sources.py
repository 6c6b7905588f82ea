"""The files of Python that this interpreter has imported, which a new one would read again."""

import contextlib
import importlib
import os
import sys
import zlib
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from typing import Any

from _torch_deploy_wire import main_module

_stamps: dict[str, object] = {}
_trusts_bytecode = True


def watch() -> None:
    read_stats = SourceFileLoader.path_stats

    # An import calls this just before it reads a file, to see whether its bytecode is current.
    def path_stats(self: SourceFileLoader, path: str) -> Mapping[str, Any]:
        stats = read_stats(self, path)
        if _is_installed(path):
            _stamps[path] = stats["mtime"], stats["size"]
        else:
            _note(path)
            if not _trusts_bytecode:
                raise OSError  # The import then compiles the source.
        return stats

    SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign]
    main_module.before_run = _note


def _is_installed(path: str) -> bool:
    return "-packages/" in path or path.startswith(f"{sys.prefix}/lib/")


def _stamp_of(path: str) -> object:
    if _is_installed(path):
        stats = os.stat(path)
        return stats.st_mtime, stats.st_size
    with open(path, "rb") as file:  # A checkout or a generator may write the same text again.
        return zlib.crc32(file.read())


def _note(path: str) -> None:
    with contextlib.suppress(OSError):
        _stamps[path] = _stamp_of(path)


def changed() -> list[bytes]:
    """The host calls this, on another thread. A file that is gone does not count."""
    paths = []
    for path, stamp in _stamps.copy().items():
        with contextlib.suppress(OSError):
            if _stamp_of(path) != stamp:
                paths.append(os.fsencode(path))
    return paths


def ignore_bytecode() -> None:
    """The host calls this after a restart: a .pyc misses an edit within the same second."""
    global _trusts_bytecode
    _trusts_bytecode = False


def import_if_present(modules: list[str]) -> None:
    """The host calls this, so that a restart fails if one of them no longer imports."""
    for name in modules:
        try:
            main_module.module() if name == main_module.GUEST_NAME else importlib.import_module(
                name
            )
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
