"""Reads and edits the dynamic symbols of a module, and of the libraries that it links."""

import ctypes
import functools
import mmap
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from linked_file import ELF_MAGIC, Linked, mapped

STB_WEAK, STB_GNU_UNIQUE = 2, 10
INFO_OFFSET = 4

# What code calls to register an operator or a class with torch.
REGISTRATION = re.compile(
    rb"_ZN5torch7LibraryC|aoti_torch_library_init_|_ZN3c1017RegisterOperators"
    rb"|_ZN3c1010Dispatcher\d+register|_ZN5torch3jit16registerOperator|_ZN5torch6detail10class_baseC"
)
# The names of the C++ runtime: std, __gnu_cxx, __cxxabiv1, new, delete, and its C functions.
OF_CXX_RUNTIME = re.compile(
    r"_Z(T[VIS]|GV)?Z?(N[VK]*[RO]?)?(S[tabsiod]|9__gnu_cxx|10__cxxabiv1)|_Z(n[wa]|d[la])"
    r"|__(?!cuda|nv)|_Unwind_"
)


def is_elf(path: Path) -> bool:
    """A library may also be a linker script."""
    with path.open("rb") as file:
        return file.read(len(ELF_MAGIC)) == ELF_MAGIC


@functools.cache
def _defined_by(path: Path) -> set[str]:
    library = mapped(path)
    return {library.string(symbol.name) for symbol in library.symbols() if symbol.is_defined}


def defined_by(libraries: Iterable[Path]) -> set[str]:
    return {name for path in filter(is_elf, libraries) for name in _defined_by(path)}


def required_by(path: Path) -> set[str]:
    """Without the weak references, whose code asks at run time whether they are there."""
    library = mapped(path)
    strong = (each for each in library.symbols() if each.binding != STB_WEAK)
    return {library.string(each.name) for each in strong if each.name and not each.is_defined}


def registers_with_torch(path: Path) -> bool:
    """Whether an archive or a shared library names one of torch's functions for that."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return bool(REGISTRATION.search(contents))


def weaken(path: Path, references: Collection[str], shared_definitions: Collection[str]) -> None:
    """Makes these references weak, and the module's "unique" definitions its own.

    GCC marks the statics of inline functions and templates as unique, and ld.so then gives all the
    modules of a process one variable of that name. Only those stay so that the module must share:
    the C++ runtime's, and `shared_definitions`.
    """
    library = Linked(path.read_bytes())
    edited = bytearray(library.contents)
    for symbol in library.symbols():
        name = library.string(symbol.name)
        is_own = name not in shared_definitions and not OF_CXX_RUNTIME.match(name)
        if (
            (symbol.binding == STB_GNU_UNIQUE and is_own)
            if symbol.is_defined
            else name in references
        ):
            info = symbol.offset + INFO_OFFSET
            edited[info] = STB_WEAK << 4 | edited[info] & 0xF
    path.write_bytes(edited)


def demangled(name: str) -> str:
    if not name.startswith("_Z"):
        return name
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    return str((demangle(name.encode(), None, None, None) or name.encode()).decode())
