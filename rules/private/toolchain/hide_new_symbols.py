"""Copies a compiler's libstdc++, so that a linker finds in it only what manylinux_2_28 promises."""

import struct
import sys
from pathlib import Path

from linked_file import Linked
from manylinux import OLDEST_GLIBC, glibc_for

# A symbol with this bit is not the default of its name, so no new reference binds to it.
HIDDEN = 0x8000


def main() -> None:
    prefix, copy = map(Path, sys.argv[1:])
    library = Linked(min(prefix.glob("lib/**/libstdc++.so.6")).read_bytes())
    (definitions,) = library.sections("SHT_GNU_verdef")
    too_new = {
        version["vd_ndx"]
        for version, names in definitions.iter_versions()
        if glibc_for(next(names).name) != OLDEST_GLIBC
    }
    (table,) = library.sections("SHT_GNU_versym")
    contents = bytearray(library.contents)
    for index, (version,) in enumerate(struct.iter_unpack("<H", table.data())):
        if version in too_new:
            struct.pack_into("<H", contents, table["sh_offset"] + 2 * index, version | HIDDEN)
    copy.parent.mkdir(parents=True)
    copy.write_bytes(contents)


if __name__ == "__main__":
    main()
