"""A row of numbers for each interpreter, in memory that all the server's processes share.

Each number has one writer at a time and is read by polling, so that nobody ever waits for
another, which may have crashed or hung.
"""

import ctypes
import enum
import mmap
import os
from typing import Self

MOST_ROWS = 1 << 14
_ROW_WIDTH = 16
_MFD_CLOEXEC = 1


def new_memory_file(name: bytes) -> int:
    """Portable builds of Python lack os.memfd_create."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name, _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


class Order(enum.IntEnum):
    # Load the app, but take no connections yet.
    WAIT = 0
    SERVE = 1
    # Other workers take over.
    DRAIN = 2
    # The server stops.
    STOP = 3


class State(enum.IntEnum):
    ENDED = 0
    STARTING = 1
    STARTED = 2
    ACCEPTING = 3


class Fault(enum.IntEnum):
    """Why a process asks to be ended."""

    NONE = 0
    START_FAILED = 1
    OUT_OF_MEMORY = 2
    GPU_LOST = 3
    BATCHES_LOST = 4


class _Column:
    def __init__(self, index: int) -> None:
        self._index = index

    def __get__(self, row: "Row", owner: type) -> int:
        return row.cells[self._index]

    def __set__(self, row: "Row", value: int) -> None:
        row.cells[self._index] = value


class Row:
    # The supervisor writes this.
    order = _Column(0)
    # The process writes these. The first two are of the whole process, and in its first row only.
    fault, wants_stop, reports = _Column(1), _Column(2), _Column(3)
    # How many of this row's workers have ended.
    ends = _Column(4)
    # The worker writes the others, and the process writes `state` between one worker and the next.
    state, starts, heartbeats = _Column(5), _Column(6), _Column(7)
    # See accepting.py.
    connections, looks, accepted_at = _Column(8), _Column(9), _Column(10)
    # Of its weights.
    has_shared, shared_bytes, private_bytes = _Column(11), _Column(12), _Column(13)
    # See batch_pool.py.
    batch_interpreters_wanted, heart_thread = _Column(14), _Column(15)

    def __init__(self, cells: memoryview) -> None:
        self.cells = cells

    def clear(self) -> None:
        for index in range(_ROW_WIDTH):
            self.cells[index] = 0


class WorkerTable:
    """Its last cell says how many rows have ever been used."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._cells = memoryview(mmap.mmap(descriptor, 0)).cast("q")
        self._rows: list[Row] = []

    @classmethod
    def create(cls) -> Self:
        descriptor = new_memory_file(b"torch_deploy workers")
        os.ftruncate(descriptor, 8 * (MOST_ROWS * _ROW_WIDTH + 1))
        return cls(descriptor)

    def rows(self) -> list[Row]:
        for index in range(len(self._rows), self._cells[-1]):
            self._rows.append(Row(self._cells[index * _ROW_WIDTH :][:_ROW_WIDTH]))
        return self._rows

    def new_rows(self, count: int, taken: set[int]) -> list[int]:
        """For the supervisor, which knows the rows that are in use."""
        indexes = [index for index in range(count + len(taken)) if index not in taken][:count]
        if indexes[-1] >= MOST_ROWS:
            raise OSError(f"A server has {MOST_ROWS} workers at most, including old ones.")
        self._cells[-1] = max(self._cells[-1], indexes[-1] + 1)
        return indexes
