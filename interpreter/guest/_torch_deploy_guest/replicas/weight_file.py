"""Weights on the CPU lie in a file in memory, which each replica maps privately.

All read the same pages. The kernel gives a replica that writes to one a copy of its own.
"""

import array
import ctypes
import itertools
import mmap
import os
import sys
from typing import Any

from _torch_deploy_wire.tensors import is_torch

_ALIGNMENT = 64  # as torch's allocator has it
_MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t


def _checked(result: int) -> int:
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"Cannot share the weights: {os.strerror(number)}")
    return result


class _Ticket(array.array):  # type: ignore[type-arg]
    """The file's descriptor, and then the sizes of its parts. The file is open while this lives."""

    def __del__(self) -> None:
        os.close(self[0])


class _Pages:
    address = 0

    def __init__(self, descriptor: int, size: int) -> None:
        self._size = ctypes.c_size_t(size)
        access = mmap.PROT_READ | mmap.PROT_WRITE
        address = _libc.mmap(None, self._size, access, mmap.MAP_PRIVATE, descriptor, None)
        self.address = _checked(address)

    def __del__(self) -> None:
        if self.address:
            _libc.munmap(ctypes.c_void_p(self.address), self._size)


def create(sizes: list[int]) -> Any:
    """Returns the ticket to a new file with parts of these sizes, as a tensor that can be lent."""
    # A Python that was built for old systems has no os.memfd_create.
    descriptor = _checked(_libc.memfd_create(b"torch_deploy weights", _MFD_CLOEXEC))
    ticket = _Ticket("q", [descriptor, *sizes])
    os.ftruncate(descriptor, _offsets(sizes)[-1])
    library = sys.modules.get("torch") or sys.modules["numpy"]
    return library.frombuffer(ticket, dtype=library.int64)


def _offsets(sizes: list[int]) -> list[int]:
    padded = (size + _ALIGNMENT - size % _ALIGNMENT for size in sizes)
    return list(itertools.accumulate(padded, initial=0))


class WeightFile:
    """One private mapping, which lasts until all that lies in it has gone."""

    def __init__(self, ticket: Any) -> None:
        self._descriptor, *self.sizes = ticket.tolist()
        self._offsets = _offsets(self.sizes)
        self._name = f"file {os.fstat(self._descriptor).st_ino}"
        pages = _Pages(self._descriptor, self._offsets[-1])
        self._memory = (ctypes.c_char * self._offsets[-1]).from_address(pages.address)
        # Not as a tensor, which memory() could take for a weight.
        kept = ticket.untyped_storage() if is_torch(ticket) else ticket
        vars(self._memory).update(pages=pages, ticket=kept)

    def write(self, index: int, address: int) -> None:
        """Fills a part for everybody, before anybody reads it."""
        rest = memoryview((ctypes.c_char * self.sizes[index]).from_address(address))
        while rest:
            at = self._offsets[index] + self.sizes[index] - len(rest)
            rest = rest[os.pwrite(self._descriptor, rest, at) :]

    def buffer(self, index: int) -> memoryview:
        return memoryview(self._memory)[self._offsets[index] :][: self.sizes[index]]

    def tensor(self, index: int) -> Any:
        """Of bytes, with a storage of its own."""
        import torch

        if not self.sizes[index]:
            return torch.empty(0, dtype=torch.uint8, device="cpu")
        part = torch.frombuffer(self.buffer(index), dtype=torch.uint8)
        part.untyped_storage()._torch_deploy_place = self._name, self._offsets[index]
        return part


def place_of(storage: Any) -> tuple[str, int] | None:
    """The file and the offset, which unlike the address are the same for every replica."""
    return getattr(storage, "_torch_deploy_place", None) if not storage.is_shared() else None
