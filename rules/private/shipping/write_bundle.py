"""Writes the tar of a deploy_bundle. Its bytes depend on the files' names and contents alone."""

import hashlib
import importlib.util
import io
import json
import os
import py_compile
import sys
import tarfile
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from linked_file import as_linked
from pack_files import expand_folders
from setup_error import run_main
from shipped_files import file_mode

# 2000-01-01. Some tools take 0 for a missing date, and zip files cannot hold one before 1980.
MODIFIED = 946684800
SMALLEST_HARD_LINK = 1 << 16


class Bundle:
    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar
        self._names: set[str] = set()
        self._first_with_digest: dict[bytes, str] = {}

    def _entry(self, name: str, kind: bytes, mode: int) -> tarfile.TarInfo:
        self._names.add(name)
        entry = tarfile.TarInfo(name)
        entry.type, entry.mode, entry.mtime = kind, mode, MODIFIED
        return entry

    def add(self, name: str, contents: bytes) -> None:
        if name in self._names:
            return
        for folder in map(str, reversed(PurePosixPath(name).parents[:-1])):
            if folder not in self._names:
                self._tar.addfile(self._entry(folder, tarfile.DIRTYPE, 0o755))
        entry = self._entry(name, tarfile.REGTYPE, file_mode(contents))
        first = name
        # Runfiles have the program twice, and torch's libraries too if it links them.
        if len(contents) >= SMALLEST_HARD_LINK:
            first = self._first_with_digest.setdefault(hashlib.sha256(contents).digest(), name)
        if first == name:
            entry.size = len(contents)
        else:
            entry.type, entry.linkname = tarfile.LNKTYPE, first
        self._tar.addfile(entry, io.BytesIO(contents))


def compiled(name: str, source: Path) -> Iterator[tuple[str, bytes]]:
    """A module's .pyc file, which a read-only folder could not gain later."""
    checked = py_compile.PycInvalidationMode.CHECKED_HASH
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        output = folder + "/module.pyc"
        # A .py file that is only data need not compile.
        if py_compile.compile(str(source), output, name, invalidation_mode=checked, quiet=2):
            yield importlib.util.cache_from_source(name), Path(output).read_bytes()


def lent_libraries(name: str, contents: bytes, of_python: dict[str, Path]) -> dict[str, Path]:
    """Wheels count on the system for libz and libexpat, which small images lack."""
    linked = as_linked(contents)
    if not linked or "$ORIGIN" not in linked.search_path():
        return {}
    needed = [each for each in linked.needed() if not each.startswith("libpython")]
    return {f"{os.path.dirname(name)}/{n}": of_python[n] for n in needed if n in of_python}


def main() -> None:
    description = json.loads(Path(sys.argv[1]).read_text())
    files = dict(sorted(expand_folders(description["files"].items())))
    of_python = {
        os.path.basename(name): path
        for name, path in files.items()
        if os.path.dirname(name) == description["python_libraries"]
    }
    with tarfile.open(sys.argv[2], "w", format=tarfile.PAX_FORMAT) as tar:
        bundle = Bundle(tar)
        for name, path in files.items():
            contents = path.read_bytes()
            bundle.add(name, contents)
            if name.endswith(".py") and importlib.util.cache_from_source(name) not in files:
                for cache, code in compiled(name, path):
                    bundle.add(cache, code)
            for beside, library in lent_libraries(name, contents, of_python).items():
                if beside not in files:
                    bundle.add(beside, library.read_bytes())
        for name in sorted(description["empty_files"]):
            bundle.add(name, b"")


if __name__ == "__main__":
    run_main(main)
