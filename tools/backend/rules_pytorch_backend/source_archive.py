"""Writes the source archive of the project in the current folder."""

import gzip
import io
import os
import shutil
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path

# Only the wheel has these, and its pin on torch depends on who builds it.
DYNAMIC = """
Author Author-email Classifier Description Description-Content-Type License-Expression License-File
Obsoletes-Dist Project-URL Provides-Dist Provides-Extra Requires-Dist Requires-Python Summary
"""
# An archive's files need a date, and a wheel's format has none before this one.
YEAR_1980 = 315532800


def tracked_files() -> list[Path]:
    if not shutil.which("git"):
        return []
    command = ["git", "ls-files", "-z", "--recurse-submodules"]
    listed = subprocess.run(command, capture_output=True, check=False).stdout.split(b"\0")
    return [path for name in listed if (path := Path(os.fsdecode(name))).is_file()]


def files_below(folder: Path, output_folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        is_made = path.name in (".git", "__pycache__") or path.resolve() == output_folder
        if path.is_file():
            yield path
        elif path.is_dir() and not (is_made or path.is_symlink() or (path / "pyvenv.cfg").exists()):
            yield from files_below(path, output_folder)


def write_source_archive(archive: Path, name: str, version: str) -> None:
    paths = tracked_files()
    if Path("pyproject.toml") not in paths:
        paths = list(files_below(Path(), archive.parent.resolve()))
    fields = ["Metadata-Version: 2.4", f"Name: {name}", f"Version: {version}"]
    fields += [f"Dynamic: {field}" for field in DYNAMIC.split()]
    with (
        gzip.GzipFile(archive, "wb", mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as tar,
    ):

        def add(path: Path, contents: bytes, mode: int) -> None:
            entry = tarfile.TarInfo(f"{archive.name.removesuffix('.tar.gz')}/{path}")
            entry.size, entry.mode, entry.mtime = len(contents), mode, YEAR_1980
            tar.addfile(entry, io.BytesIO(contents))

        add(Path("PKG-INFO"), "".join(line + "\n" for line in fields).encode(), 0o644)
        for path in sorted(set(paths) - {Path("PKG-INFO")}):
            add(path, path.read_bytes(), 0o755 if path.stat().st_mode & 0o100 else 0o644)
