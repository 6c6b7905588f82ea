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
from collections.abc import Iterator
from pathlib import Path

from bytecode import compile_sources
from setup_error import SetupError, run_main

SUPPORTED_VERSIONS = ["3.11", "3.12", "3.13", "3.14"]

# Installed packages, and parts that a server has no use for.
OMITTED = re.compile(
    r"site-packages|dist-packages|config-.*|tests?|idlelib|turtledemo|tkinter|turtle\.py|ensurepip"
    r"|sitecustomize\.py|_tkinter\..*|_test.*\.so|_ctypes_test\..*|xx.*\.so|_xxtest.*\.so"
)
# These must be the host process's own.
SYSTEM_LIBRARIES = re.compile(r"(ld-linux.*|lib(c|m|dl|pthread|rt|util|resolv|gcc_s|stdc\+\+))\.so")

# The pinned Python is installed as if into /usr. With this, sysconfig names its real folders.
FOLLOW_PREFIX = """
import sys

for _name in (
    "BINDIR BINLIBDEST CONFINCLUDEDIR CONFINCLUDEPY DESTLIB DESTSHARED INCLUDEDIR INCLUDEPY"
    " LIBDEST LIBDIR LIBPC LIBPL MACHDESTLIB SCRIPTDIR datarootdir exec_prefix prefix"
).split():
    if build_time_vars.get(_name, "").startswith("/usr"):
        build_time_vars[_name] = sys.base_prefix + build_time_vars[_name].removeprefix("/usr")
"""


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


def needed_libraries(binaries: list[Path]) -> dict[str, Path]:
    return {
        name: path
        for name, path in linked_libraries(binaries).items()
        if not SYSTEM_LIBRARIES.match(name) and not name.startswith("libpython")
    }


def gather(prefix: Path, files: dict[str, Path]) -> None:
    for name, source in files.items():
        link = prefix / name
        if not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", help="the version that the user asked for")
    parser.add_argument("--pinned", action="store_true", help="the Python is ours to change")
    arguments = parser.parse_args()

    version = sysconfig.get_python_version()
    if version not in SUPPORTED_VERSIONS:
        raise SetupError(f"{sys.executable} is Python {version}. Use one of {SUPPORTED_VERSIONS}.")
    if arguments.version and arguments.version != version:
        raise SetupError(
            f"python_version is {arguments.version}, but {sys.executable} is Python {version}."
            " Make them agree, or leave python_version out."
        )

    stdlib = Path(sysconfig.get_path("stdlib"))
    headers = Path(sysconfig.get_path("include"))
    libpython = find_libpython()
    stdlib_folder, include_folder = f"lib/{stdlib.name}", f"include/{headers.name}"
    library_files = {f"{stdlib_folder}/{path.relative_to(stdlib)}": path for path in walk(stdlib)}
    natives = [libpython, *(path for path in library_files.values() if path.suffix == ".so")]
    library_files |= {f"lib/{name}": path for name, path in needed_libraries(natives).items()}
    library_files[f"lib/{libpython.name}"] = libpython
    if not (headers / "Python.h").is_file():
        raise SetupError(
            f"{sys.executable} has no headers in {headers}."
            f" Install them (Debian's python{version}-dev)."
        )
    header_files = {f"{include_folder}/{path.relative_to(headers)}": path for path in walk(headers)}
    executable = f"bin/python{version}"
    gather(Path("prefix"), library_files | header_files | {executable: Path(sys.executable)})

    if arguments.pinned:
        for module in stdlib.glob("_sysconfigdata*.py"):
            with module.open("a") as source:
                source.write(FOLLOW_PREFIX)
        sources = [path for path in library_files.values() if path.suffix == ".py"]
        compile_sources(sources, Path(sys.prefix))

    description = {
        "version": version,
        "executable": executable,
        "libpython": f"lib/{libpython.name}",
        "stdlib": stdlib_folder,
        "include": include_folder,
        "library_files": sorted(library_files),
        "header_files": sorted(header_files),
        "extension_suffix": sysconfig.get_config_var("EXT_SUFFIX"),
    }
    if not arguments.pinned:
        sites = [folder for folder in site.getsitepackages() if Path(folder).is_dir()]
        description |= {"base_prefix": sys.base_prefix, "site_folders": sites}
    Path("python.json").write_text(json.dumps(description, ensure_ascii=False))


if __name__ == "__main__":
    run_main(main)
