"""Refuses a module that links, but would fail or do nothing for whoever imports it."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from build_failures import with_objects
from linked_file import mapped
from module_symbols import (
    OF_CXX_RUNTIME,
    REGISTRATION,
    STB_WEAK,
    defined_by,
    demangled,
    is_elf,
    registers_with_torch,
    required_by,
)
from setup_error import SetupError

# Before glibc 2.34 these are libraries of their own. Python has loaded them.
LOADED_BY_PYTHON = ["-ldl", "-lm", "-lpthread", "-lrt", "-lutil"]
# As ld and gold say it, and as lld and mold do.
UNDEFINED = re.compile(r"undefined reference to [`'](.*)'|undefined symbol: (.*)")
# clang leaves a sanitizer's runtime to the program.
OF_SANITIZER = re.compile(r"__([a-z]*san|sanitizer)_")
# The targets of @pytorch//cuda, by how their functions' names start. The first that fits counts.
CUDA_LIBRARIES = {
    "cublasLt": "cublasLt",
    "cublas": "cublas",
    "cudnn": "cudnn",
    "cufft": "cufft",
    "cuFile": "cufile",
    "cupti": "cupti",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparseLt": "cusparseLt",
    "cusparse": "cusparse",
    "nccl": "nccl",
    "(__)?nvJitLink": "nvJitLink",
    "nvrtc": "nvrtc",
    "cuda[A-Z]": "cudart",
    "cu[A-Z]": "driver",
}
MOST_NAMES = 10


def listed(names: Sequence[str]) -> str:
    more = [f"and {len(names) - MOST_NAMES} more"] * (len(names) > MOST_NAMES)
    return "".join(f"  {name}\n" for name in [*names[:MOST_NAMES], *more])


def remedies(names: Sequence[str], variant: str) -> Iterator[str]:
    for name in names:
        library = next((v for start, v in CUDA_LIBRARIES.items() if re.match(start, name)), None)
        if library and variant == "cuda":
            yield f'Add "@pytorch//cuda:{library}" to `deps`.'
        elif library:
            yield (
                f'Only the cuda variant links "@pytorch//cuda:{library}", which must be in `deps`.'
                ' Put the call under #ifdef WITH_CUDA, or set variants = ["cuda"].'
            )
        elif re.match("_?Py", name):
            yield "This Python has no such function. Check PY_VERSION_HEX before you call it."
        else:
            yield (
                "A source may be missing from `srcs`, or a library from `deps` or"
                ' `system_libraries`. A C function that C++ calls needs extern "C".'
            )


def check_undefined(
    command: Sequence[str], libpython: Path, module: str, variant: str, left_out: Sequence[str]
) -> None:
    """Links once more, with libpython, and has the linker say what nothing defines.

    `left_out` are sentences about the code that this variant does not have.
    """
    with tempfile.TemporaryDirectory() as folder:
        strict = [*with_objects(command), "-Wl,--no-undefined", str(libpython), *LOADED_BY_PYTHON]
        strict[strict.index("-o") + 1] = folder + "/module.so"
        environment = os.environ | {"LC_ALL": "C"}
        linker = subprocess.run(
            strict, env=environment, capture_output=True, text=True, errors="replace"
        )
    if not linker.returncode:
        return
    found = dict.fromkeys("".join(match) for match in UNDEFINED.findall(linker.stderr))
    if not found:
        raise SetupError(f"{linker.stderr}{module} does not link with {libpython.name}.")
    if names := [name for name in found if not OF_SANITIZER.match(name)]:
        raise SetupError(
            f"{module} would fail to import. Its {variant} variant uses these, which neither"
            f" Python nor a dependency provides:\n{listed(names)}"
            + "\n".join(dict.fromkeys([*left_out, *remedies(names, variant)]))
        )


def check_contents(path: Path, module: str, own_init: str, shared: Sequence[Path]) -> None:
    """A module with neither bindings nor operators would import as an empty one."""
    library = mapped(path)
    symbols = {library.string(symbol.name): symbol for symbol in library.symbols()}
    # module_entry.c refers to `own_init`, and has a weak PyInit function.
    if own_init not in symbols or symbols[own_init].is_defined:
        return
    inits = {n: each for n, each in symbols.items() if n.startswith("PyInit_") and each.is_defined}
    own = inits.pop("PyInit_" + module.rpartition(".")[2], None)
    if inits:
        raise SetupError(
            f"The sources define the module {min(inits).removeprefix('PyInit_')}, but the target"
            f" builds {module}. Write PYBIND11_MODULE(TORCH_EXTENSION_NAME, m), or make `module`"
            " agree."
        )
    has_operators = any(REGISTRATION.match(name.encode()) for name in symbols)
    if (own and own.binding != STB_WEAK) or has_operators or any(map(registers_with_torch, shared)):
        return
    raise SetupError(
        f"{module} has neither bindings nor operators. Add the source with PYBIND11_MODULE or"
        " TORCH_LIBRARY to `srcs`. If that is device code, name the accelerators in `variants`."
        " A library for ctypes is a cc_binary with linkshared = True."
    )


def check_abi(users: Sequence[Path], providers: Sequence[Path], headers: str, promise: str) -> None:
    """`headers` is the preprocessed text of those that declare the promised ABI."""
    allowed = set(re.findall(r"\w+", headers))
    provided = defined_by(providers)
    for user in filter(is_elf, users):
        outside = (required_by(user) & provided) - allowed
        if names := sorted(demangled(each) for each in outside if not OF_CXX_RUNTIME.match(each)):
            raise SetupError(
                f"The target has {promise}, but {user.name} uses these, which are outside that ABI:"
                f"\n{listed(names)}The calls may be in a library of `deps`. Replace them, or name a"
                " later version that has them, or leave the attribute out."
            )
