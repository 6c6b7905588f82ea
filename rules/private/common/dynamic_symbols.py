"""Reads and edits the dynamic symbols of an x86-64 library.

Actions have only the standard library, since a user's lock need not hold pyelftools.
"""

import mmap
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, link
SYMBOL = struct.Struct("<I2xH16x")  # name, section
SHT_DYNSYM = 11
STB_WEAK = 2
INFO_OFFSET = 4


class Symbol(NamedTuple):
    name: bytes
    defined: bool
    offset: int


def symbols(image: mmap.mmap) -> Iterator[Symbol]:
    table, count = struct.unpack_from("<Q12xH", image, 40)
    sections = list(SECTION.iter_unpack(image[table : table + count * SECTION.size]))
    for kind, start, size, link in sections:
        if kind == SHT_DYNSYM:
            names = sections[link][1]
            for index, (name, section) in enumerate(
                SYMBOL.iter_unpack(image[start : start + size])
            ):
                text = image[names + name : image.find(b"\0", names + name)]
                yield Symbol(text, section != 0, start + index * SYMBOL.size)


def defined_symbols(library: Path) -> set[bytes]:
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        return {symbol.name for symbol in symbols(image) if symbol.defined}


def weaken_references(library: Path, names: Collection[bytes]) -> None:
    with library.open("r+b") as file, mmap.mmap(file.fileno(), 0) as image:
        for symbol in symbols(image):
            if not symbol.defined and symbol.name in names:
                info = symbol.offset + INFO_OFFSET
                image[info] = STB_WEAK << 4 | image[info] & 0xF
