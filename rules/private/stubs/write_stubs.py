"""Imports a built module, and has the generator of its binding library describe it in a .pyi."""

import argparse
import importlib
import importlib.machinery
import importlib.util
import shutil
import sys
import tempfile
import types
from pathlib import Path

from setup_error import SetupError, run_main


def load(name: str, library: Path) -> types.ModuleType:
    """The module's package is not here, so empty ones stand in for it."""
    importlib.import_module("torch")
    parts = name.split(".")
    for end in range(1, len(parts)):
        package = ".".join(parts[:end])
        sys.modules.setdefault(package, types.ModuleType(package))
    loader = importlib.machinery.ExtensionFileLoader(name, str(library.absolute()))
    try:
        spec = importlib.machinery.ModuleSpec(name, loader, origin=loader.path)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
    except ImportError as error:
        raise SetupError(
            f"stubs = True imports {name} during the build, with only torch beside it, and that"
            f" failed: {error}\nLeave `stubs` out, and put a .pyi of your own in `data`."
        ) from error
    return module


def check_for_submodules(module: types.ModuleType) -> None:
    for value in vars(module).values():
        if isinstance(value, types.ModuleType) and value.__name__.startswith(module.__name__ + "."):
            raise SetupError(
                f"stubs = True writes one file, which cannot describe the submodule"
                f" {value.__name__}. Leave `stubs` out, and put stubs of your own in `data`."
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generator", type=Path, help="nanobind's stubgen.py, or pybind11-stubgen's")
    parser.add_argument("module")
    parser.add_argument("library", type=Path)
    parser.add_argument("output", type=Path)
    given = parser.parse_args()
    module = load(given.module, given.library)
    check_for_submodules(module)
    if given.generator.name == "stubgen.py":
        sys.path.append(str(given.generator.parent))
        generator = importlib.import_module("stubgen").StubGen(module)
        generator.put(module)
        given.output.write_text(generator.get(), "utf-8")
    else:
        sys.path.append(str(given.generator.parents[1]))
        with tempfile.TemporaryDirectory() as folder:
            importlib.import_module("pybind11_stubgen").main([given.module, "-o", folder])
            (written,) = Path(folder).rglob("*.pyi")
            shutil.copyfile(written, given.output)


if __name__ == "__main__":
    run_main(main)
