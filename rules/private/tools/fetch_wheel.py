"""Fetches one pinned wheel into files/, compiles it, and prints its requirements as JSON."""

import compileall
import email
import json
import py_compile
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import installer
import pip
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from read_lock import Pin
from setup_error import SetupError, run_main

PYTORCH_INDEX = "https://download.pytorch.org/whl/"
PYTORCH_PROJECTS = ("torch", "torchaudio", "torchvision")
# rules/private/wheel_library.bzl undoes both of these.
BUILD_FILE_SUFFIX = ".not_for_bazel"
ESCAPED_COLON = "%3A"


def run_pip(pin: Pin, folder: Path, options: list[str]) -> "subprocess.CompletedProcess[str]":
    requirements = folder / "requirements.txt"
    hashes = " ".join(f"--hash={digest}" for digest in pin["hashes"])
    # With ==, 2.13.0 would match 2.13.0+cpu too.
    requirements.write_text(f"{pin['name']}==={pin['version']} {hashes}\n")
    command = [sys.executable, "-I", "-B", str(Path(pip.__file__).parent), "download", "--no-deps"]
    command += ["--require-hashes", "--only-binary=:all:", "--disable-pip-version-check"]
    command += ["--dest", str(folder), "--requirement", str(requirements), *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def download(pin: Pin, folder: Path) -> Path:
    result = run_pip(pin, folder, pin["pip_options"])
    local_version = pin["version"].partition("+")[2]
    if "No matching distribution" in result.stderr and (
        local_version and pin["name"] in PYTORCH_PROJECTS
    ):
        result = run_pip(pin, folder, [f"--index-url={PYTORCH_INDEX}{local_version}"])
    if not result.returncode:
        return next(folder.glob("*.whl"))
    wheel, python = f"{pin['name']} {pin['version']}", sysconfig.get_python_version()
    if "DO NOT MATCH THE HASHES" in result.stderr:
        cause = (
            f"The wheel of {wheel} for Python {python} does not have the hash in the lock."
            " If the lock was made for another Python, make it again for this one;"
            " if not, do not trust the index."
        )
    else:
        cause = (
            f"pip could not fetch a wheel of {wheel} for Python {python}."
            " Check pip's index settings, and that this version has a wheel for this Python."
        )
    raise SetupError(f"{cause}\npip said:\n{result.stderr}")


def unpack(wheel: WheelFile, prefix: Path) -> None:
    site = prefix / "lib" / Path(sysconfig.get_path("stdlib")).name / "site-packages"
    scheme = {
        "purelib": site,
        "platlib": site,
        "headers": prefix / "include" / wheel.distribution,
        "scripts": prefix / "bin",
        "data": prefix,
    }
    destination = SchemeDictionaryDestination(
        {name: str(folder) for name, folder in scheme.items()}, "/usr/bin/env python3", "posix"
    )
    installer.install(wheel, destination, {"INSTALLER": b"rules_pytorch\n"})
    # Unchecked, because Bazel does not keep modification times. Some wheels ship files that
    # only newer Pythons compile, so failures are no error.
    compileall.compile_dir(
        site,
        quiet=2,
        force=True,
        stripdir=str(site),
        invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
    )


def rename_for_bazel(prefix: Path) -> None:
    """A BUILD file would cut the package in two, and a label cannot hold a colon."""
    for path in sorted(prefix.rglob("*"), reverse=True):
        if path.name in ("BUILD", "BUILD.bazel") and path.is_file():
            path.rename(path.with_name(path.name + BUILD_FILE_SUFFIX))
        elif ":" in path.name:
            path.rename(path.with_name(path.name.replace(":", ESCAPED_COLON)))


def requirements_by_extra(metadata: str) -> dict[str, list[str]]:
    """Maps "" and each extra to what it needs, as NAME or NAME[EXTRA]."""
    fields = email.message_from_string(metadata)
    requirements = [Requirement(line) for line in fields.get_all("Requires-Dist", [])]
    needs: dict[str, list[str]] = {}
    for extra in ["", *map(canonicalize_name, fields.get_all("Provides-Extra", []))]:
        found = set()
        for requirement in requirements:
            if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
                name = canonicalize_name(requirement.name)
                found |= {name, *(f"{name}[{canonicalize_name(e)}]" for e in requirement.extras)}
        needs[extra] = sorted(found)
    return needs


def main() -> None:
    pin: Pin = json.loads(sys.argv[1])
    prefix = Path("files").absolute()
    with (
        tempfile.TemporaryDirectory(dir=".") as folder,
        WheelFile.open(download(pin, Path(folder))) as wheel,
    ):
        unpack(wheel, prefix)
        metadata = wheel.read_dist_info("METADATA")
    rename_for_bazel(prefix)
    print(json.dumps(requirements_by_extra(metadata)))


if __name__ == "__main__":
    run_main(main)
