"""Writes the source archive of the project in the current folder."""

import gzip
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

# Only the wheel has these, and its pin on torch depends on who builds it.
DYNAMIC = """
Author Author-email Classifier Description Description-Content-Type Keywords License
License-Expression License-File Maintainer Maintainer-email Obsoletes-Dist Project-URL Provides-Dist
Provides-Extra Requires-Dist Requires-Python Summary
"""
# An archive's files need a date, and a wheel's format has none before this one.
YEAR_1980 = 315532800


def git(*arguments: str) -> bytes:
    """Without git's answer, an archive could publish files that are secret."""
    problem = "Cannot tell which files to leave out of the source archive, because git"
    if not shutil.which("git"):
        sys.exit(f"{problem} is not on PATH. Install it.")
    result = subprocess.run(["git", *arguments], capture_output=True, check=False)
    if result.returncode:
        sys.exit(f"{problem} failed:\n{os.fsdecode(result.stderr)}")
    return result.stdout


def paths_in(listing: bytes) -> set[Path]:
    return {path for name in listing.split(b"\0") if (path := Path(os.fsdecode(name))).is_file()}


def files_below(folder: Path, output_folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        is_made = path.name in (".git", "__pycache__") or path.resolve() == output_folder
        if path.is_file():
            yield path
        elif path.is_dir() and not (is_made or path.is_symlink() or (path / "pyvenv.cfg").exists()):
            yield from files_below(path, output_folder)


def source_files(output_folder: Path) -> set[Path]:
    """Those that git tracks. For a project that it does not track, those that it would."""
    is_in_checkout = any((each / ".git").exists() for each in [Path.cwd(), *Path.cwd().parents])
    if is_in_checkout:
        tracked = paths_in(git("ls-files", "-z", "--recurse-submodules"))
        if Path("pyproject.toml") in tracked:
            return tracked
    paths = set(files_below(Path(), output_folder))
    not_ignored = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    if is_in_checkout:
        paths &= paths_in(git(*not_ignored))
    elif any(path.name == ".gitignore" for path in paths):
        with tempfile.TemporaryDirectory() as empty:
            git("init", "--bare", empty)
            paths &= paths_in(git(f"--git-dir={empty}", "--work-tree=.", *not_ignored))
    if Path("pyproject.toml") not in paths:
        sys.exit("git ignores pyproject.toml, so the source archive would lack it. `git add` it.")
    return paths


def write_source_archive(archive: Path, name: str, version: str) -> None:
    paths = source_files(archive.parent.resolve())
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
        for path in sorted(paths - {Path("PKG-INFO")}):
            add(path, path.read_bytes(), 0o755 if path.stat().st_mode & 0o100 else 0o644)
