"""Reads the wheels that a test has as data, and installs them."""

import functools
import io
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

from elftools.elf.elffile import ELFFile


def wheel_of(target):
    """By its name in this package, or by its package and name with a slash between them."""
    folder = target if "/" in target else f"tests/rules/shipping/{target}"
    (path,) = Path(folder + ".dist").iterdir()
    return path.absolute()


@functools.cache
def files_of(target):
    with zipfile.ZipFile(wheel_of(target)) as wheel:
        return {name: wheel.read(name) for name in wheel.namelist()}


def search_path(library):
    tags = ELFFile(io.BytesIO(library)).get_section_by_name(".dynamic").iter_tags()
    texts = [getattr(tag, "runpath", None) or getattr(tag, "rpath", None) for tag in tags]
    return [folder for text in texts if text is not None for folder in text.split(":")]


class Environment:
    """A new virtual environment. This test's packages are linked in, in place of a download."""

    def __init__(self, folder):
        self.folder = folder
        venv.create(folder, symlinks=True)
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        packages = next(Path(each) for each in sys.path if Path(each, "torch").is_dir())
        for package in packages.iterdir():
            (self.site / package.name).symlink_to(package)

    def run(self, program, *arguments, **variables):
        command = [self.folder / "bin" / program, *arguments]
        variables["PYTHONDONTWRITEBYTECODE"] = "1"
        result = subprocess.run(command, cwd="/", env=variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def install(self, *wheels):
        """pip checks their tags, and that the environment meets their requirements."""
        (pip,) = Path(os.environ["TEST_SRCDIR"]).glob("*pytorch_tools/site/pip")
        self.run("python", pip, "--isolated", "install", "--no-index", "--no-cache-dir", *wheels)
