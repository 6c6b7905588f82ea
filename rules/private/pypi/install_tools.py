"""Installs a hashed lock into a folder, with whatever pip the machine's python3 has."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from setup_error import SetupError, check_for_full_disk, run_main

OLDEST_PYTHON = (3, 10)  # py-rattler's limit


def python_with_pip(scratch: Path) -> Path:
    if importlib.util.find_spec("pip"):
        return Path(sys.executable)
    made = subprocess.run([sys.executable, "-m", "venv", scratch], capture_output=True, check=False)
    if made.returncode:
        raise SetupError(
            f"{sys.executable} has neither pip nor venv. Install one of them"
            " (on Debian and Ubuntu, the package python3-pip)."
        )
    return scratch / "bin" / "python"


def install(lock: Path, folder: Path) -> None:
    if sys.version_info < OLDEST_PYTHON:
        raise SetupError(
            f"{sys.executable} is too old. Put Python 3.10 or later first on PATH, as python3."
        )
    with tempfile.TemporaryDirectory() as scratch:
        command = [str(python_with_pip(Path(scratch))), "-m", "pip", "install", "--no-deps"]
        command += ["--require-hashes", "--only-binary=:all:", "--no-user"]
        command += ["--target", str(folder), "--requirement", str(lock)]
        environment = {**os.environ, "PIP_REQUIRE_VIRTUALENV": "0"}
        pip = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if pip.returncode:
        check_for_full_disk(pip.stderr)
        raise SetupError(f"pip could not install {lock.name}. Check its settings.\n{pip.stderr}")


if __name__ == "__main__":
    run_main(lambda: install(Path(sys.argv[1]), Path(sys.argv[2])))
