"""Writes the C++ that registers a payload's built-in modules, and checks that no name is taken."""

import argparse
import importlib.machinery
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from setup_error import SetupError, run_main

OUR_MODULES = [
    "torch_deploy",
    "_torch_deploy_guest",
    "_torch_deploy_multipy",
    "_torch_deploy_native",
    "_torch_deploy_wire",
]
SUFFIXES = [*importlib.machinery.EXTENSION_SUFFIXES, ".py"]

SOURCE = """\
extern "C" {{
int PyImport_AppendInittab(const char* name, void* (*initialize)());
{declarations}
}}

// Runs as each interpreter loads its payload, before Python starts.
__attribute__((constructor)) static void RegisterModules() {{
{calls}
}}
"""


def frozen_modules(folders: list[str], files: list[list[str]]) -> Iterator[tuple[str, str]]:
    """Yields each name that a file can be imported by, with the file."""
    roots = set(map(PurePosixPath, folders))
    for place, file in files:
        stems = [place.removesuffix(suffix) for suffix in SUFFIXES if place.endswith(suffix)]
        if not stems:
            continue
        path = PurePosixPath(stems[0].removesuffix("/__init__"))
        for root in roots.intersection(path.parents):
            parts = path.relative_to(root).parts
            if all(map(str.isidentifier, parts)):
                yield ".".join(parts), file


def linked_modules(nm: str, target: str, archives: list[str]) -> Iterator[tuple[str, str]]:
    """Yields the name of each module that a C++ library defines, with its archive."""
    found = False
    for archive in archives:
        command = [nm, "--defined-only", "--extern-only", "--portability", archive]
        symbols = subprocess.check_output(command, text=True)
        for name in sorted(set(re.findall(r"^PyInit_(\w+) ", symbols, re.MULTILINE))):
            found = True
            yield name, archive
    if not found:
        raise SetupError(
            f'builtins: {target} defines no module. It needs an extern "C" function PyInit_NAME,'
            " as PYBIND11_MODULE makes, in code that links statically."
        )


def check_unique(modules: list[tuple[str, str]]) -> None:
    owners = dict.fromkeys(sys.stdlib_module_names, "Python's standard library")
    owners |= dict.fromkeys(OUR_MODULES, "the runtime")
    for name, owner in modules:
        if owners.setdefault(name, owner) != owner:
            raise SetupError(
                f"Two modules of this payload are named {name!r}: one from {owners[name]}, and one"
                f" from {owner}. Rename one, or take it out of `frozen` or `builtins`."
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, fromfile_prefix_chars="@")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--nm", required=True)
    parser.add_argument("--folder", action="append", default=[], help="an import folder")
    parser.add_argument("--frozen", nargs=2, action="append", default=[], help="a place, its file")
    parser.add_argument("--builtin", nargs="+", action="append", default=[], help="label, archives")
    arguments = parser.parse_args()
    linked = [
        module
        for target, *archives in arguments.builtin
        for module in linked_modules(arguments.nm, target, archives)
    ]
    check_unique([*frozen_modules(arguments.folder, arguments.frozen), *linked])
    names = sorted(dict(linked))
    source = SOURCE.format(
        declarations="\n".join(f"void* PyInit_{name}();" for name in names),
        calls="\n".join(f'  PyImport_AppendInittab("{name}", PyInit_{name});' for name in names),
    )
    arguments.output.write_text(source)


if __name__ == "__main__":
    run_main(main)
