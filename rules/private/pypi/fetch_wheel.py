"""Fetches one pinned wheel, compiles it, and prints what it learnt as JSON.

Bazel does not watch this tool. When what it makes changes, so must LAYOUT in wheel.bzl.
"""

import hashlib
import importlib.metadata
import json
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pinned_pip import PYTORCH_PROJECTS, Pin, option_line, platform_options, pytorch_index, run_pip
from processors import THIS_PROCESSOR, holds, platforms, portable_platforms
from setup_error import SetupError, run_main
from unpack_wheel import distribution_of, unpack

# rules/private/pypi/wheel_library.bzl undoes these.
BUILD_FILE_SUFFIX = ".not_for_bazel"
ESCAPED_COLON = "%3A"
FLAT_BYTECODE = "__pycache__%2F"

WRONG_HASH = "DO NOT MATCH THE HASHES"


def download(pin: Pin, folder: Path, processor: str) -> Path:
    name, version, options = pin["name"], pin["version"], pin["pip_options"]
    hashes = " ".join(f"--hash={digest}" for digest in pin["hashes"])
    results: list[subprocess.CompletedProcess[str]] = []

    def attempt(wanted: str, sources: list[str], only_for: list[str] | None = None) -> None:
        arguments = ["download", "--no-deps", "--require-hashes", f"--dest={folder}"]
        arguments += platform_options(only_for or platforms(processor))
        lines = [*map(option_line, sources), f"{wanted} {hashes}"]
        results.append(run_pip(arguments, lines, folder, processor))

    attempt(pin["address"] or f"{name}=={version}", options)
    local_version = version.partition("+")[2]
    if results[0].returncode and not pin["address"]:
        if WRONG_HASH in results[0].stderr:
            # Where links carry no hashes, pip may prefer a wheel that the lock passed over:
            # 2.13.0+cpu to 2.13.0, or one for a newer glibc.
            attempt(f"{name}==={version}", options, portable_platforms(processor))
        elif local_version and name in PYTORCH_PROJECTS and "--no-index" not in options:
            attempt(f"{name}=={version}", [f"--index-url={pytorch_index(local_version)}"])
    if not results[-1].returncode:
        return next(folder.glob("*.whl"))
    said = "".join(result.stderr for result in results)
    wheel, python = f"{name} {version}", f"{sysconfig.get_python_version()} on {processor}"
    if WRONG_HASH in said:
        cause = (
            f"The wheel of {wheel} for Python {python} does not have the hash in the lock."
            " If the lock was made for another Python or processor, make it again for this one;"
            " if not, do not trust the index."
        )
    else:
        cause = (
            f"pip could not fetch a wheel of {wheel} for Python {python}."
            " Check the network, pip's index settings, and that this version has a wheel"
            " for this Python and this processor."
        )
    raise SetupError(f"{cause}\npip said:\n{said}")


def rename_for_bazel(prefix: Path) -> None:
    """A BUILD file would cut the package in two, and a label cannot hold a colon."""
    for path in sorted(prefix.rglob("*"), reverse=True):
        if path.name in ("BUILD", "BUILD.bazel") and path.is_file():
            path.rename(path.with_name(path.name + BUILD_FILE_SUFFIX))
        elif ":" in path.name:
            path.rename(path.with_name(path.name.replace(":", ESCAPED_COLON)))


def requirements_by_extra(
    distribution: importlib.metadata.Distribution, processor: str
) -> dict[str, list[str]]:
    """Maps "" and each extra to what it needs, as NAME or NAME[EXTRA]."""
    requirements = list(map(Requirement, distribution.metadata.get_all("Requires-Dist", [])))
    needs: dict[str, list[str]] = {}
    for extra in ["", *map(canonicalize_name, distribution.metadata.get_all("Provides-Extra", []))]:
        found = set()
        for requirement in requirements:
            if holds(requirement.marker, processor, extra):
                name = canonicalize_name(requirement.name)
                found |= {name, *(f"{name}[{canonicalize_name(e)}]" for e in requirement.extras)}
        needs[extra] = sorted(found.difference(needs.get("", [])))
    return needs


def flatten(site: Path) -> Path:
    """Each folder would cost Bazel time in every build."""
    for path in list(site.rglob("__pycache__/*.pyc")):
        path.rename(path.parent.with_name(FLAT_BYTECODE + path.name))
    return site.rename(site.name)


def files_in(*folders: Path) -> list[str]:
    """After a glob, Bazel would also list every folder again in each build."""
    return sorted(str(path) for folder in folders for path in folder.rglob("*") if path.is_file())


def main() -> None:
    pin = json.loads(Path(sys.argv[1]).read_text())
    processor = pin.get("processor", THIS_PROCESSOR)
    cached, prefix = Path(sys.argv[2]).absolute(), Path("prefix")
    cached.parent.mkdir(exist_ok=True)
    path = cached if cached.exists() else download(pin, cached.parent, processor)
    try:
        with zipfile.ZipFile(path) as archive:
            site = unpack(archive, prefix.absolute())
            _, distribution = distribution_of(archive)
            version, needs = distribution.version, requirements_by_extra(distribution, processor)
    except (ValueError, zipfile.BadZipFile) as error:
        raise SetupError(
            f"The wheel of {pin['name']} {pin['version']} is broken: {error}. Pin another version."
        ) from error
    rename_for_bazel(prefix)
    files = files_in(prefix, flatten(site))
    # The lock's extras are part of the wheel's target. As for pip, an unknown one adds nothing.
    for extra in pin["extras"]:
        needs[""] = sorted({*needs[""], *needs.get(extra, [])})
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    facts = {"needs": needs, "sha256": sha256, "url": path.as_uri(), "version": version}
    print(json.dumps({"files": files, **facts}, ensure_ascii=False))


if __name__ == "__main__":
    run_main(main)
