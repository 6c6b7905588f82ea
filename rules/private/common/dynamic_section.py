"""Reads and edits the dynamic section of an x86-64 shared library.

Actions have only the standard library, as nothing is fetched for a user's own environment.
"""

import struct

_SECTION = struct.Struct("<4xI16xQQII16x")  # type, offset, size, link, info
_ENTRY = struct.Struct("<qQ")
_VERSION_NEED = struct.Struct("<4xI4xI")  # file, next
_SHT_DYNAMIC, _SHT_GNU_VERNEED = 6, 0x6FFFFFFE
_DT_NEEDED, _DT_SONAME = 1, 14


class DynamicSection:
    def __init__(self, library: bytes) -> None:
        self._library = library
        table, count = struct.unpack_from("<Q12xH", library, 40)
        self._sections = list(_SECTION.iter_unpack(library[table : table + count * _SECTION.size]))
        ((_, start, size, strings, _),) = self._of_type(_SHT_DYNAMIC)
        self._start, self._end = start, start + size
        self._strings = self._sections[strings][1]
        self._entries = list(_ENTRY.iter_unpack(library[self._start : self._end]))

    def _of_type(self, kind: int) -> list[tuple[int, ...]]:
        return [section for section in self._sections if section[0] == kind]

    def _string(self, offset: int) -> str:
        start = self._strings + offset
        return self._library[start : self._library.index(0, start)].decode()

    def _strings_of(self, wanted: int) -> list[str]:
        return [self._string(value) for tag, value in self._entries if tag == wanted]

    def soname(self) -> str | None:
        return next(iter(self._strings_of(_DT_SONAME)), None)

    def needed(self) -> list[str]:
        return self._strings_of(_DT_NEEDED)

    def needed_by_version(self) -> list[str]:
        """The libraries whose versioned symbols this one uses."""
        names = []
        for _, offset, _, _, count in self._of_type(_SHT_GNU_VERNEED):
            for _ in range(count):
                name, step = _VERSION_NEED.unpack_from(self._library, offset)
                names.append(self._string(name))
                offset += step
        return names

    def without_needed(self) -> bytes:
        """The library, with no DT_NEEDED entry."""
        kept = b"".join(_ENTRY.pack(*entry) for entry in self._entries if entry[0] != _DT_NEEDED)
        section = kept.ljust(self._end - self._start, b"\0")
        return self._library[: self._start] + section + self._library[self._end :]
