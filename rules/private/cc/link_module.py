"""Links a Python module, and prepares it for the check in module_entry.c."""

import argparse
from pathlib import Path

from build_failures import run_or_explain
from linked_file import Linked, mapped
from setup_error import SetupError, run_main

STB_WEAK = 2
INFO_OFFSET = 4


def defined_symbols(path: Path) -> set[str]:
    library = mapped(path)
    return {library.string(symbol.name) for symbol in library.symbols() if symbol.is_defined}


def weaken_references(path: Path, names: set[str]) -> None:
    library = Linked(path.read_bytes())
    edited = bytearray(library.contents)
    for symbol in library.symbols():
        if not symbol.is_defined and library.string(symbol.name) in names:
            info = symbol.offset + INFO_OFFSET
            edited[info] = STB_WEAK << 4 | edited[info] & 0xF
    path.write_bytes(edited)


def check_module_name(library: Path, module: str, own_init: str) -> None:
    """Sources that define a module of another name would import as an empty one."""
    defined = defined_symbols(library)
    modules = {name.removeprefix("PyInit_") for name in defined if name.startswith("PyInit_")}
    others = sorted(modules - {module.rpartition(".")[2]})
    if others and own_init not in defined:
        raise SetupError(
            f"The sources define the module {others[0]}, but the target builds {module}."
            " Write PYBIND11_MODULE(TORCH_EXTENSION_NAME, m), or make `module` agree."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--module", required=True)
    parser.add_argument("--own-init", required=True)
    parser.add_argument("--output", required=True, type=Path)
    parser.add_argument("--torch-library", action="append", default=[], type=Path)
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()

    run_or_explain(arguments.command)
    check_module_name(arguments.output, arguments.module, arguments.own_init)
    # Under another torch, ld.so would stop at the first missing symbol, and name neither version.
    of_torch = {name for library in arguments.torch_library for name in defined_symbols(library)}
    weaken_references(arguments.output, of_torch)


if __name__ == "__main__":
    run_main(main)
