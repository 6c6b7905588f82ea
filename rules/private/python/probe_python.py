"""Describes the running Python as python.json, and gathers its files under prefix/.

Runs in the Python that it describes, so it uses the standard library alone.
"""

import argparse
import json
import re
import site
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from setup_error import SetupError, run_main

SUPPORTED_VERSIONS = ["3.11", "3.12", "3.13", "3.14"]

# Installed packages, and parts that a server has no use for.
OMITTED = re.compile(
    r"site-packages|dist-packages|config-.*|tests?|idlelib|turtledemo|tkinter|turtle\.py|ensurepip"
    r"|sitecustomize\.py|_tkinter\..*|_test.*\.so|_ctypes_test\..*|xx.*\.so|_xxtest.*\.so"
)
# These must be the host process's own.
SYSTEM_LIBRARIES = re.compile(r"(ld-linux.*|lib(c|m|dl|pthread|rt|util|resolv|gcc_s|stdc\+\+))\.so")


class Installation(NamedTuple):
    executable: Path
    extension_suffix: str
    headers: Path
    libpython: Path
    stdlib: Path


def find_libpython() -> Path:
    # INSTSONAME may name the static library although a shared one is there.
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    folders = [Path(sys.base_prefix, "lib"), Path(sysconfig.get_config_var("LIBDIR"))]
    folders.append(folders[0] / (sysconfig.get_config_var("MULTIARCH") or ""))
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    raise SetupError(
        f"{sys.executable} has no shared libpython: {name} is not in {folders[0]}.\n"
        "Use a Python built with --enable-shared, or install the library"
        f" (Debian's libpython{sysconfig.get_python_version()}, conda-forge's libpython)."
    )


def walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name == "__pycache__" or OMITTED.fullmatch(path.name):
            continue
        if path.is_dir():
            yield from walk(path)
        elif path.is_file():
            yield path


def linked_libraries(binaries: list[Path]) -> dict[str, Path]:
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    found = re.findall(r"^\t(\S+) => (/.*) \(0x", listing, re.MULTILINE)
    return {name: Path(path) for name, path in found}


def is_carried(library: str) -> bool:
    return not SYSTEM_LIBRARIES.match(library) and not library.startswith("libpython")


def needed_libraries(binaries: list[Path]) -> dict[str, Path]:
    return {name: path for name, path in linked_libraries(binaries).items() if is_carried(name)}


def gather(prefix: Path, files: dict[str, Path]) -> None:
    for name, source in files.items():
        link = prefix / name
        if not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)


def describe(
    installation: Installation, libraries_of: Callable[[list[Path]], dict[str, Path]]
) -> dict[str, Any]:
    """Also links into prefix/ those of its files that are not there."""
    stdlib, headers, libpython = installation.stdlib, installation.headers, installation.libpython
    stdlib_folder, include_folder = f"lib/{stdlib.name}", f"include/{headers.name}"
    library_files = {f"{stdlib_folder}/{path.relative_to(stdlib)}": path for path in walk(stdlib)}
    natives = [libpython, *(path for path in library_files.values() if path.suffix == ".so")]
    library_files |= {f"lib/{name}": path for name, path in libraries_of(natives).items()}
    library_files[f"lib/{libpython.name}"] = libpython
    header_files = {f"{include_folder}/{path.relative_to(headers)}": path for path in walk(headers)}
    version = sysconfig.get_python_version()
    executable = f"bin/python{version}"
    gather(Path("prefix"), library_files | header_files | {executable: installation.executable})
    return {
        "version": version,
        "executable": executable,
        "libpython": f"lib/{libpython.name}",
        "stdlib": stdlib_folder,
        "include": include_folder,
        "library_files": sorted(library_files),
        "header_files": sorted(header_files),
        "extension_suffix": installation.extension_suffix,
    }


def write_description(description: dict[str, Any]) -> None:
    Path("python.json").write_text(json.dumps(description, ensure_ascii=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", help="the version that the user asked for")
    arguments = parser.parse_args()

    version = sysconfig.get_python_version()
    if version not in SUPPORTED_VERSIONS:
        raise SetupError(f"{sys.executable} is Python {version}. Use one of {SUPPORTED_VERSIONS}.")
    if arguments.version and arguments.version != version:
        raise SetupError(
            f"python_version is {arguments.version}, but {sys.executable} is Python {version}."
            " Make them agree, or leave python_version out."
        )

    installation = Installation(
        executable=Path(sys.executable),
        extension_suffix=sysconfig.get_config_var("EXT_SUFFIX"),
        headers=Path(sysconfig.get_path("include")),
        libpython=find_libpython(),
        stdlib=Path(sysconfig.get_path("stdlib")),
    )
    if not (installation.headers / "Python.h").is_file():
        raise SetupError(
            f"{sys.executable} has no headers in {installation.headers}."
            f" Install them (Debian's python{version}-dev)."
        )
    sites = [folder for folder in site.getsitepackages() if Path(folder).is_dir()]
    description = describe(installation, needed_libraries)
    write_description(description | {"base_prefix": sys.base_prefix, "site_folders": sites})


if __name__ == "__main__":
    run_main(main)
