"""Prints, as JSON, what the running Python environment has installed."""

import importlib.metadata
import importlib.util
import json
import re
import runpy
import sys
from pathlib import Path

from setup_error import SetupError, run_main


def main() -> None:
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        raise SetupError(
            f"The environment of {sys.executable} has no torch. Install torch 2.11 or later there,"
            " or leave out `environment` and PYTORCH_PYTHON to use the pinned one."
        )
    folder = Path(spec.origin).parent
    build = runpy.run_path(str(folder / "version.py"))
    names = {distribution.name for distribution in importlib.metadata.distributions()}
    for_builds = ("torch/include", "torch/lib", "torch/utils/hipify", "nvidia")
    description = {
        "site": str(folder.parent),
        "build_folders": {
            name: str(folder.parent / name)
            for name in for_builds
            if (folder.parent / name).is_dir()
        },
        "torch_version": str(build["__version__"]),
        "distributions": sorted({re.sub(r"[-_.]+", "-", name).lower() for name in names if name}),
    }
    print(json.dumps(description))


if __name__ == "__main__":
    run_main(main)
