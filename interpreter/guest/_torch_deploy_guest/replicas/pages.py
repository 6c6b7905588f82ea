"""Private mappings of a file. All read the same pages, and a writer gets its own copy of one."""

import ctypes
import mmap
import os
from typing import Any

MAP_FIXED, MAP_NORESERVE = 0x10, 0x4000
READ_AND_WRITE = mmap.PROT_READ | mmap.PROT_WRITE


def _declared(library: ctypes.CDLL) -> Any:
    size, pointer, number = ctypes.c_size_t, ctypes.c_void_p, ctypes.c_int
    library.mmap.argtypes = pointer, size, number, number, number, size
    library.mmap.restype = ctypes.c_ssize_t
    library.munmap.argtypes = pointer, size
    library.memcmp.argtypes = pointer, pointer, size
    library.malloc_usable_size.argtypes, library.malloc_usable_size.restype = (pointer,), size
    return library


# Python's mmap would keep a descriptor for each mapping, and cannot map at a given address.
_libc = _declared(ctypes.CDLL(None, use_errno=True))
libc_under_gil = _declared(ctypes.PyDLL(None))
compare_memory, size_of_block = _libc.memcmp, _libc.malloc_usable_size


class Pages:
    """A mapping at an address of its own, for as long as this object lives."""

    address = 0

    def __init__(self, descriptor: int, offset: int, size: int) -> None:
        self._size, self._unmap = max(size, 1), _libc.munmap
        address = _libc.mmap(None, self._size, READ_AND_WRITE, mmap.MAP_PRIVATE, descriptor, offset)
        if address == -1:
            number = ctypes.get_errno()
            raise OSError(number, f"Cannot share the weights: {os.strerror(number)}")
        self.address = address

    def __del__(self) -> None:
        if self.address:
            self._unmap(self.address, self._size)


def buffer_at(address: int, size: int, owner: object) -> Any:
    """Memory as a Python buffer, which keeps `owner` alive."""
    buffer = (ctypes.c_char * size).from_address(address)
    vars(buffer)["owner"] = owner
    return buffer
