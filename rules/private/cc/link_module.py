"""Links a Python module, checks it, and prepares it for the check in module_entry.c."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from build_failures import run_or_explain
from linked_file import mapped
from module_checks import check_abi, check_contents, check_undefined
from module_symbols import OF_CXX_RUNTIME, defined_by, registers_with_torch, weaken
from setup_error import run_main


def keeping_operators(command: Sequence[str]) -> Iterator[str]:
    """Nothing refers to the code that registers an operator, so the linker would drop it."""
    archives = {word for word in command if word.endswith(".a") and Path(word).is_file()}
    whole = {archive for archive in archives if registers_with_torch(Path(archive))}
    for word in command:
        if word in whole:
            whole.remove(word)
            yield from ["-Wl,--push-state,--whole-archive", word, "-Wl,--pop-state"]
        else:
            yield word


def brought_by_torch(torch: Sequence[Path], candidates: Sequence[Path]) -> list[Path]:
    """Those of the candidates that libtorch.so loads, directly or through each other."""
    waiting = {mapped(path).soname(): path for path in [*torch, *candidates]}
    loaded = [path for path in torch if path.name == "libtorch.so"]
    for library in loaded:
        loaded += [waiting.pop(name) for name in mapped(library).needed() if name in waiting]
    return [path for path in loaded if path in candidates]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("module", "own-init", "variant"):
        parser.add_argument("--" + name, required=True)
    for name in ("output", "libpython"):
        parser.add_argument("--" + name, required=True, type=Path)
    for name in ("torch-library", "cuda-library", "shared-library"):
        parser.add_argument("--" + name, action="append", default=[], type=Path)
    parser.add_argument("--left-out", action="append", default=[], help="what the variant lacks")
    parser.add_argument("--abi-headers", type=Path, help="abi_headers.h, preprocessed")
    parser.add_argument("--py-limited-api")
    parser.add_argument("--torch-stable-abi")
    parser.add_argument("command", nargs="+")
    return parser.parse_args()


def main() -> None:
    given = parse_arguments()
    command = list(keeping_operators(given.command))
    # Under another torch, ld.so would stop at the first library or symbol that is missing, and name
    # neither version. So the module takes CUDA's libraries through libtorch.so, and weakly.
    brought = brought_by_torch(given.torch_library, given.cuda_library)
    unnamed = {word for path in brought for word in (str(path), "-l:" + path.name)}
    run_or_explain([word for word in command if word not in unnamed])

    check_undefined(command, given.libpython, given.module, given.variant, given.left_out)
    check_contents(given.output, given.module, given.own_init, given.shared_library)
    for attribute, version, providers in [
        ("py_limited_api", given.py_limited_api, [given.libpython]),
        ("torch_stable_abi", given.torch_stable_abi, given.torch_library),
    ]:
        if version:
            headers = given.abi_headers.read_text(errors="replace")
            users = [given.output, *given.shared_library]
            check_abi(users, providers, headers, f'{attribute} = "{version}"')
    of_torch = defined_by([*given.torch_library, *brought])
    # libtorch exports parts of the C++ runtime. A later one need not, and ld.so should then say so.
    weak = {
        name for name in of_torch if not (given.torch_stable_abi and OF_CXX_RUNTIME.match(name))
    }
    weaken(given.output, weak, of_torch | defined_by(given.shared_library))


if __name__ == "__main__":
    run_main(main)
