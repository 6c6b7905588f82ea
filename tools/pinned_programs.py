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


def cached(lock: Path, install: Callable[[Path], None]) -> Path:
    """Returns the folder that `install` filled. Concurrent and interrupted runs are safe."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SetupError("rules_pytorch runs on Linux x86-64 only.")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rules_pytorch"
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
    lock = ROOT / "third_party" / "locks" / f"{name}.txt"
    return cached(lock, lambda folder: install_tools.install(lock, folder))


def conda_prefix(name: str) -> Path:
    """The packages of third_party/conda/NAME.lock, as a prefix."""
    lock = ROOT / "third_party" / "conda" / f"{name}.lock"

    def install(prefix: Path) -> None:
        script = ROOT / "rules" / "private" / "pypi" / "conda_packages.py"
        path = f"{ROOT}/rules/private/common:{wheel_folder('tools')}"
        environment = {**os.environ, "PYTHONPATH": path}
        command = [sys.executable, "-B", str(script), "install", str(lock), str(prefix)]
        if subprocess.run(command, env=environment, stdout=sys.stderr, check=False).returncode:
            raise SetupError(f"{name} was not installed.")

    return cached(lock, install)
