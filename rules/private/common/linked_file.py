"""Reads the tables by which ld.so loads a library or program."""

import io
import mmap
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.construct import Container
from elftools.elf.elffile import ELFFile

ELF_MAGIC = b"\x7fELF"
PROCESSORS = {"EM_AARCH64": "aarch64", "EM_X86_64": "x86_64"}
SEARCH_PATH_TAGS = ("DT_RPATH", "DT_RUNPATH")

# pyelftools takes seconds over the 75,000 symbols of libtorch_cpu, which every link reads.
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section


class Symbol(NamedTuple):
    name: int
    is_defined: bool
    offset: int
    binding: int


class Linked:
    """Names are numbers where they may be edited: offsets from `strings_start`."""

    def __init__(self, contents: bytes | mmap.mmap) -> None:
        self.contents = contents
        self._elf = ELFFile(io.BytesIO(contents) if isinstance(contents, bytes) else contents)
        (self._dynamic,) = self.sections("SHT_DYNAMIC")
        self.strings_start: int = self._elf.get_section(self._dynamic["sh_link"])["sh_offset"]
        self.entries = [(tag["d_tag"], tag["d_val"]) for tag in self._dynamic.iter_tags()]

    def sections(self, kind: str) -> list[Any]:
        return list(self._elf.iter_sections(kind))

    def string(self, name: int) -> str:
        start = self.strings_start + name
        return self.contents[start : self.contents.find(b"\0", start)].decode()

    def values(self, *tags: str) -> list[int]:
        return [value for tag, value in self.entries if tag in tags]

    def processor(self) -> str:
        return PROCESSORS[self._elf["e_machine"]]

    def soname(self) -> str | None:
        return next(map(self.string, self.values("DT_SONAME")), None)

    def needed(self) -> list[str]:
        return list(map(self.string, self.values("DT_NEEDED")))

    def search_path(self) -> list[str]:
        text = ":".join(map(self.string, sorted(set(self.values(*SEARCH_PATH_TAGS)))))
        return [folder for folder in text.replace("${ORIGIN}", "$ORIGIN").split(":") if folder]

    def needed_versions(self) -> Iterator[tuple[str, str]]:
        """Pairs such as ("libc.so.6", "GLIBC_2.34")."""
        for section in self.sections("SHT_GNU_verneed"):
            for library, versions in section.iter_versions():
                yield from ((library.name, version.name) for version in versions)

    def symbols(self) -> Iterator[Symbol]:
        for table in self.sections("SHT_DYNSYM"):
            for index, (name, info, section) in enumerate(_SYMBOL.iter_unpack(table.data())):
                offset = table["sh_offset"] + index * _SYMBOL.size
                yield Symbol(name, section != 0, offset, info >> 4)

    def with_entries(self, entries: Iterable[tuple[str, int]]) -> bytes:
        """The file with these in its dynamic section. There is room for no more than it had."""
        build = self._elf.structs.Elf_Dyn.build
        table = b"".join(build(Container(d_tag=t, d_val=v, d_ptr=v)) for t, v in entries)
        start, size = self._dynamic["sh_offset"], self._dynamic["sh_size"]
        return self.contents[:start] + table.ljust(size, b"\0") + self.contents[start + size :]


def mapped(path: Path) -> Linked:
    """For a library that is too large to read whole."""
    with path.open("rb") as file:
        return Linked(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def as_linked(contents: bytes) -> Linked | None:
    """None for any other file, such as an object, a static program or code for a GPU."""
    try:
        is_ours = contents.startswith(ELF_MAGIC) and ELFFile(io.BytesIO(contents))["e_machine"]
        return Linked(contents) if is_ours in PROCESSORS else None
    except (ELFError, ValueError):
        return None
