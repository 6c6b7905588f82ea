"""Fetches one pinned wheel into files/, compiles it, and prints what it learnt as JSON."""

import email
import hashlib
import json
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import installer
from bytecode import compile_sources
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pinned_pip import PYTORCH_PROJECTS, Pin, option_line, pytorch_index, run_pip
from setup_error import SetupError, run_main

# rules/private/pypi/wheel_library.bzl undoes both of these.
BUILD_FILE_SUFFIX = ".not_for_bazel"
ESCAPED_COLON = "%3A"

WRONG_HASH = "DO NOT MATCH THE HASHES"


def pip_download(pin: Pin, folder: Path, options: list[str]) -> subprocess.CompletedProcess[str]:
    hashes = " ".join(f"--hash={digest}" for digest in pin["hashes"])
    # With ==, 2.13.0 would match 2.13.0+cpu too.
    lines = [*map(option_line, options), f"{pin['name']}==={pin['version']} {hashes}"]
    return run_pip(["download", "--no-deps", "--require-hashes", f"--dest={folder}"], lines, folder)


def download(pin: Pin, folder: Path) -> Path:
    results = [pip_download(pin, folder, pin["pip_options"])]
    local_version = pin["version"].partition("+")[2]
    is_missing = results[0].returncode and WRONG_HASH not in results[0].stderr
    if is_missing and (
        local_version and pin["name"] in PYTORCH_PROJECTS and "--no-index" not in pin["pip_options"]
    ):
        results.append(pip_download(pin, folder, [f"--index-url={pytorch_index(local_version)}"]))
    if not results[-1].returncode:
        return next(folder.glob("*.whl"))
    said = "".join(result.stderr for result in results)
    wheel, python = f"{pin['name']} {pin['version']}", sysconfig.get_python_version()
    if WRONG_HASH in said:
        cause = (
            f"The wheel of {wheel} for Python {python} does not have the hash in the lock."
            " If the lock was made for another Python, make it again for this one;"
            " if not, do not trust the index."
        )
    else:
        cause = (
            f"pip could not fetch a wheel of {wheel} for Python {python}."
            " Check the network, pip's index settings, and that this version has a wheel"
            " for this Python."
        )
    raise SetupError(f"{cause}\npip said:\n{said}")


def as_wheel(archive: zipfile.ZipFile) -> WheelFile:
    """installer reads the name and version from the file's name, which a cached one has lost."""
    folders = {member.partition("/")[0] for member in archive.namelist()}
    info = min(folder for folder in folders if folder.endswith(".dist-info"))
    archive.filename = info.removesuffix(".dist-info") + "-py3-none-any.whl"
    return WheelFile(archive)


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
    compile_sources(sorted(path for path in site.rglob("*.py") if path.is_file()), site)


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
    pin: Pin = json.loads(Path(sys.argv[1]).read_text())
    cached, prefix = Path(sys.argv[2]).absolute(), Path("files").absolute()
    cached.parent.mkdir(exist_ok=True)
    path = cached if cached.exists() else download(pin, cached.parent)
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        with zipfile.ZipFile(file) as archive:
            wheel = as_wheel(archive)
            unpack(wheel, prefix)
            needs = requirements_by_extra(wheel.read_dist_info("METADATA"))
    rename_for_bazel(prefix)
    # The lock's extras are part of the wheel's target. As for pip, an unknown one adds nothing.
    for extra in pin["extras"]:
        needs[""] = sorted({*needs[""], *needs.setdefault(extra, [])})
    print(json.dumps({"needs": needs, "sha256": sha256, "url": path.as_uri()}))


if __name__ == "__main__":
    run_main(main)
