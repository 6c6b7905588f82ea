"""Finds equal weights in the host's store, which all the interpreters of the process use."""

import ctypes
import itertools
import os
import sys
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from _torch_deploy_native import ask_host
from _torch_deploy_wire import storages
from _torch_deploy_wire.tensors import export_tensor, import_tensor

from _torch_deploy_guest.devices.chosen import device
from _torch_deploy_guest.replicas.pages import Pages, compare_memory

_SAMPLE_BYTES = 1024
# A file is freed only as a whole, so a weight that is still in use should not keep many others.
_FILE_BYTES = 64 << 20


class FilePart(NamedTuple):
    """A weight on the CPU. Its file is open for as long as somebody has the capsule."""

    descriptor: int
    offset: int
    capsule: tuple[Any, int]


def _sample_step(size: int) -> int:
    return size // _SAMPLE_BYTES | 1  # odd, so that it meets every byte of a number


class Search:
    """For the weights of one replica. Two of them never get the same stored weight.

    A key has only a sample of the contents, so whatever is found is compared in full.
    """

    def __init__(self) -> None:
        self._taken: dict[bytes, None] = {}
        self._file_name, self._bytes_in_file = "", 0

    def _keys(self, place: str, size: int, sample: bytes) -> Iterator[bytes]:
        keys = (f"{place}/{size}/{zlib.crc32(sample)}/{n}".encode() for n in itertools.count())
        return (key for key in keys if key not in self._taken)

    def put_back(self) -> None:
        """The weight that was found last has not been used after all."""
        self._taken.popitem()

    def _file_for(self, size: int) -> str:
        if not self._file_name or self._bytes_in_file > max(_FILE_BYTES, 8 * size):
            self._file_name, self._bytes_in_file = os.urandom(16).hex(), 0
        self._bytes_in_file += size
        return self._file_name

    def find_on_cpu(self, address: int, size: int) -> tuple[FilePart, Pages] | None:
        """Stores a copy if there is none yet. None if the memory has changed meanwhile."""
        sample = memoryview((ctypes.c_char * size).from_address(address))[:: _sample_step(size)]
        for key in self._keys("cpu", size, bytes(sample)):
            file = self._file_for(size)
            answer = ask_host("share_weight", key, (f"{address} {size} {file}".encode(), [], []))
            assert answer
            if not answer[1]:
                raise OSError(f"Cannot share the weights: {answer[0].decode()}")
            descriptor, offset, its_file = answer[0].decode().split()
            part = FilePart(int(descriptor), int(offset), answer[1][0])
            pages = Pages(part.descriptor, part.offset, size)
            if not compare_memory(address, pages.address, size):
                self._taken[key] = None
                return part, pages
            if its_file == file:
                break
        return None

    def find_on_gpu(self, memory: Any) -> Any:
        """Returns a stored tensor of equal bytes, which may be `memory` itself.

        Nothing may write to that storage any more, and the GPU must have finished what did.
        """
        lent = storages.unowned(sys.modules["torch"], memory)
        lent._torch_deploy_owner = memory
        ours = storages.as_bytes(lent)
        # Adjacent bytes need no kernel, and the first kernel of torch takes much GPU memory.
        sample = bytes(ours[len(ours) // 2 :][:_SAMPLE_BYTES].tolist())
        for key in self._keys(str(ours.device), len(ours), sample):
            answer = ask_host("share_weight", key, (b"", [export_tensor(ours, 0)], []))
            assert answer
            theirs = import_tensor(*answer[1][0])
            if theirs.data_ptr() == memory.data_ptr():
                break
            if _are_equal(ours, theirs):
                # The host returns a declined offer only after this call, too late to free memory.
                storages.fields_of(lent).size = 0
                del lent._torch_deploy_owner
                break
        self._taken[key] = None
        device.receive([theirs], None)
        return theirs


def _are_equal(ours: Any, theirs: Any) -> bool:
    # In pieces: on a GPU, each comparison takes as much memory again.
    pieces = zip(ours.split(1 << 24), theirs.split(1 << 24), strict=True)
    return all(sys.modules["torch"].equal(*pair) for pair in pieces)
