"""Runs the pip of third_party/locks/tools.txt, with the user's settings."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import TypedDict

import pip
from processors import THIS_PROCESSOR
from setup_error import check_for_full_disk

PYTORCH_INDEX_VARIABLE = "RULES_PYTORCH_TORCH_INDEX"
PYTORCH_PROJECTS = ("torch", "torchaudio", "torchvision")

# pip has no option for markers: with --platform too, it compares them with this machine.
_START = """
import platform, runpy, sys
_, processor, *sys.argv = sys.argv
platform.machine = lambda: processor
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Pin(TypedDict):
    """A wheel of a lock, with all that pip needs to fetch it."""

    name: str
    version: str
    extras: list[str]
    hashes: list[str]
    # Of the wheel itself, or "" if pip is to look for it.
    address: str
    pip_options: list[str]


def pytorch_index(local_version: str) -> str:
    """The index that has the builds such as 2.13.0+cpu, which PyPI does not take."""
    base = os.environ.get(PYTORCH_INDEX_VARIABLE) or "https://download.pytorch.org/whl"
    return f"{base.rstrip('/')}/{local_version}"


def option_line(option: str) -> str:
    """An option, as a requirements file spells it."""
    name, _, value = option.partition("=")
    return f"{name} {shlex.quote(value)}" if value else name


def platform_options(platforms: list[str]) -> list[str]:
    return [f"--platform={each}" for each in platforms]


def _pip(processor: str = THIS_PROCESSOR) -> list[str]:
    python = [sys.executable, "-I", "-B", "-X", "utf8"]
    return [*python, "-c", _START, processor, str(Path(pip.__file__).parent)]


def _keyring_options() -> list[str]:
    """With --no-input pip asks no keyring unless told to, and ours cannot import the user's."""
    if not shutil.which("keyring"):
        return []
    settings = subprocess.run([*_pip(), "config", "list"], capture_output=True, check=False).stdout
    return [] if b"keyring-provider='disabled'" in settings else ["--keyring-provider=subprocess"]


def run_pip(
    arguments: list[str], lines: list[str], scratch: Path, processor: str = THIS_PROCESSOR
) -> subprocess.CompletedProcess[str]:
    """`lines` are a requirements file. pip leaves nothing outside `scratch`, even if killed."""
    requirements = scratch / "requirements.txt"
    requirements.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8-sig")
    command = [*_pip(processor), *arguments, "--only-binary=:all:", "--disable-pip-version-check"]
    command += ["--no-input", *_keyring_options(), "--requirement", str(requirements)]
    environment = {**os.environ, "PIP_REQUIRE_VIRTUALENV": "0", "TMPDIR": str(scratch.absolute())}
    result = subprocess.run(
        command, env=environment, capture_output=True, encoding="utf-8", check=False
    )
    if result.returncode:
        check_for_full_disk(result.stderr)
    return result
