"""What bundles and wheels need to know of a file, from its bytes alone."""

import struct
from collections.abc import Iterator

from dynamic_section import DynamicSection

ELF_MAGIC = b"\x7fELF"

_X86_64 = struct.pack("<H", 62)
_SHT_DYNSYM, _SHT_GNU_VERDEF, _SHT_GNU_VERNEED = 11, 0x6FFFFFFD, 0x6FFFFFFE
_DT_NEEDED, _DT_SONAME, _SEARCH_PATH_TAGS = 1, 14, (15, 29)
_SYMBOL = struct.Struct("<I20x")  # name
_VERSION_DEFINITION = struct.Struct("<12xI4x")  # distance to its name
_NAME = struct.Struct("<I")
_VERSION_NEED = struct.Struct("<2xHIII")  # count, file, first version, next
_VERSION = struct.Struct("<8xII")  # name, next


def file_mode(contents: bytes) -> int:
    """Not the file's own mode: a remote worker marks every input executable."""
    return 0o755 if contents.startswith((ELF_MAGIC, b"#!")) else 0o644


class Linked(DynamicSection):
    """A library or a program that ld.so loads."""

    def _search_path_offsets(self) -> set[int]:
        return {value for tag, value in self._entries if tag in _SEARCH_PATH_TAGS}

    def search_path(self) -> list[str]:
        texts = map(self._string, sorted(self._search_path_offsets()))
        return [
            each.replace("${ORIGIN}", "$ORIGIN") for t in texts for each in t.split(":") if each
        ]

    def needed_versions(self) -> Iterator[tuple[str, str]]:
        """Pairs such as ("libc.so.6", "GLIBC_2.34")."""
        for _, offset, _, _, count in self._of_type(_SHT_GNU_VERNEED):
            for _ in range(count):
                versions, file, first, step = _VERSION_NEED.unpack_from(self._library, offset)
                place = offset + first
                for _ in range(versions):
                    name, distance = _VERSION.unpack_from(self._library, place)
                    yield self._string(file), self._string(name)
                    place += distance
                offset += step

    def without_output_folder(self) -> bytes:
        """With no soname, a linker names the first version after its output, folders and all."""
        edited = bytearray(self._library)
        for _, offset, _, _, _ in [] if self.soname() else self._of_type(_SHT_GNU_VERDEF):
            place = offset + _VERSION_DEFINITION.unpack_from(edited, offset)[0]
            (name,) = _NAME.unpack_from(edited, place)
            length = self._string(name).encode().rfind(b"/") + 1
            edited[self._strings + name : self._strings + name + length] = bytes(length)
            _NAME.pack_into(edited, place, name + length)
        return bytes(edited)

    def with_search_path(self, folders: list[str]) -> bytes | None:
        """The file with another RUNPATH in the place of its own, or None if that is too short."""
        text = ":".join(folders).encode()
        offsets = self._search_path_offsets()
        if not offsets:
            return None if text else self._library
        # A linker stores a name inside another string that ends with it.
        names = {value for tag, value in self._entries if tag in (_DT_NEEDED, _DT_SONAME)}
        for _, start, size, _, _ in self._of_type(_SHT_DYNSYM):
            names |= {name for (name,) in _SYMBOL.iter_unpack(self._library[start : start + size])}
        edited = bytearray(self._library)
        for start in offsets:
            end = self._library.index(0, self._strings + start) - self._strings + 1
            end = min([end, *(name for name in names if start < name < end)])
            if len(text) >= end - start:
                return None
            edited[self._strings + start : self._strings + end] = text.ljust(end - start, b"\0")
        if not text:
            # An empty one would mean the working directory.
            kept = [entry for entry in self._entries if entry[0] not in _SEARCH_PATH_TAGS]
            table = b"".join(struct.pack("<qQ", *entry) for entry in kept)
            edited[self._start : self._end] = table.ljust(self._end - self._start, b"\0")
        return bytes(edited)


def as_linked(contents: bytes) -> Linked | None:
    """None for any other file, such as an object, a static program or code for a GPU."""
    if not contents.startswith(ELF_MAGIC) or contents[18:20] != _X86_64:
        return None
    try:
        return Linked(contents)
    except (ValueError, IndexError, struct.error):
        return None
