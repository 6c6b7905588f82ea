"""Installs the programs that we pin (Bazel, the linters) into the user's cache, once."""

from __future__ import annotations

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import install_tools
from setup_error import SetupError

ROOT = Path(__file__).resolve().parent.parent
IS_ARM = platform.machine() == "aarch64"


def cached(lock: Path, install: Callable[[Path], None]) -> Path:
    """Returns the folder that `install` filled. Concurrent and interrupted runs are safe."""
    if platform.system() != "Linux" or platform.machine() not in ("aarch64", "x86_64"):
        raise SetupError("rules_pytorch runs on Linux only, on x86-64 and aarch64.")
    if not lock.exists():
        raise SetupError(f"There is no {lock.name}, so this works on x86-64 only.")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rules_pytorch"
    # Machines with different processors may share a home folder.
    cache = cache / "aarch64" if IS_ARM else cache
    folder = cache / f"{lock.stem}-{hashlib.sha256(lock.read_bytes()).hexdigest()[:12]}"
    finished = folder / ".finished"
    if not finished.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with open(f"{folder}.lock", "w") as guard:
            fcntl.flock(guard, fcntl.LOCK_EX)
            if not finished.exists():
                print(f"Installing {lock.stem} into {folder}", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
                install(folder)
                finished.touch()
    return folder


def wheel_folder(name: str) -> Path:
    """The packages of third_party/locks/NAME.txt, as a folder for PYTHONPATH."""
    lock = ROOT / "third_party" / "locks" / f"{name}{'-aarch64' * IS_ARM}.txt"
    return cached(lock, lambda folder: install_tools.install(lock, folder))


def conda_prefix(name: str) -> Path:
    """The packages of third_party/conda/NAME.lock, as a prefix.

    On Arm, conda-forge is asked for what that lock was generated from, so no hash is pinned there.
    """
    lock = ROOT / "third_party" / "conda" / f"{name}.lock"

    def install(prefix: Path) -> None:
        script = ROOT / "rules" / "private" / "pypi" / "conda_packages.py"
        path = f"{ROOT}/rules/private/common:{wheel_folder('tools')}"
        environment = {**os.environ, "PYTHONPATH": path}

        def run(*arguments: str | Path) -> None:
            command = [sys.executable, "-B", script, *arguments]
            if subprocess.run(command, env=environment, stdout=sys.stderr, check=False).returncode:
                raise SetupError(f"{name} was not installed.")

        pins = Path(f"{prefix}.pins") if IS_ARM else lock
        if IS_ARM:
            recipe = lock.read_text().splitlines()[0].removeprefix("# Generated from:").split()
            run("lock", "--subdir=linux-aarch64", pins, *recipe)
        run("install", pins, prefix)

    return cached(lock, install)
