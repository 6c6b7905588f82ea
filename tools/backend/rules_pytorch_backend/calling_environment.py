"""Finds the torch of the environment that pip or uv was called from."""

import os
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Reads torch's version file, which is much faster than importing it.
PROBE = """
import importlib.util, os, runpy, sys
spec = importlib.util.find_spec("torch")
if spec and spec.origin:
    built = runpy.run_path(os.path.join(os.path.dirname(spec.origin), "version.py"))
    accelerator = "rocm" if built.get("hip") else "cuda" if built.get("cuda") else "cpu"
    print(sys.version_info.minor, built["__version__"], accelerator)
"""


class Torch(NamedTuple):
    python: str
    version: str
    accelerator: str


def candidates() -> Iterator[str]:
    """pip runs us with the caller's Python. uv makes an environment, and puts it first on PATH."""
    yield sys.executable
    # Only pip hides the packages of the Python that it runs, so this one is the caller's.
    if sysconfig.get_path("purelib") not in sys.path:
        return
    for folder in map(Path, os.get_exec_path()):
        is_environment = any(
            (folder.parent / each).exists() for each in ("pyvenv.cfg", "conda-meta")
        )
        if (
            is_environment
            and folder != Path(sys.executable).parent
            and (folder / "python").exists()
        ):
            yield str(folder / "python")
            return


def find_torch() -> Torch | None:
    named = os.environ.get("PYTORCH_PYTHON")
    for python in [named] if named else candidates():
        try:
            # -I undoes pip's isolation, which is a matter of variables.
            answer = subprocess.check_output([python, "-I", "-c", PROBE], text=True).split()
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(
                f"Cannot ask {python} for its torch: {getattr(error, 'strerror', 'it failed')}."
            )
        if answer and int(answer[0]) == sys.version_info.minor:
            return Torch(python, *answer[1:])
    if named:
        wanted = f"a Python 3.{sys.version_info.minor} with torch"
        sys.exit(f"PYTORCH_PYTHON names {named}, which is not {wanted}.")
    return None
