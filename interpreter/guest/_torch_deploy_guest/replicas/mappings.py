"""What the kernel says of the process's memory mappings."""

import bisect
from pathlib import Path

# A device or a file, an address or an offset there, and a size.
Extent = tuple[str, int, int]


def _lines() -> list[bytes]:
    return Path("/proc/self/maps").read_bytes().splitlines()


def count_spare_mappings() -> int:
    """Half of the kernel's limit is left to others: at that limit, even malloc fails."""
    try:
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    except OSError:
        limit = 65530
    return limit // 2 - len(_lines())


class MappedFiles:
    def __init__(self) -> None:
        # The first address of each mapping and its last but one, the file, and the offset there.
        self._ranges: list[tuple[int, int, str, int]] = []
        for line in _lines():
            addresses, _, offset, disk, inode, *_ = line.split(maxsplit=5)
            if inode != b"0":
                start, end = (int(each, 16) for each in addresses.split(b"-"))
                file = f"file {disk.decode()} {inode.decode()}"
                self._ranges.append((start, end, file, int(offset, 16)))

    def extents_of(self, address: int, size: int) -> list[Extent]:
        """A place in a file, unlike an address, is the same for all who map it."""
        extents, stop = list[Extent](), address + size
        first = bisect.bisect_right(self._ranges, address, key=lambda each: each[1])
        last = bisect.bisect_left(self._ranges, stop, key=lambda each: each[0])
        for start, end, file, offset in self._ranges[first:last]:
            start, offset = max(start, address), offset + max(address - start, 0)
            extents += ("cpu", address, start - address), (file, offset, min(end, stop) - start)
            address = min(end, stop)
        return [each for each in (*extents, ("cpu", address, stop - address)) if each[2]]
