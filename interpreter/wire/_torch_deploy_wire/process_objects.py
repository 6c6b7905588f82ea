"""What only multiprocessing can pickle: pipes, sockets, queues, locks, shared values and proxies.

They are pickled as for a process that is being spawned. The message holds a duplicate of each
descriptor, which every receiver duplicates again. So it can be read many times, or never.
"""

import io
import os
import pickle
from typing import Any

from _torch_deploy_wire.lending import mark_lent

_BASES = {
    "multiprocessing.connection": ["Connection"],
    "multiprocessing.managers": ["BaseProxy"],
    "multiprocessing.queues": ["Queue", "SimpleQueue"],
    "multiprocessing.sharedctypes": ["SynchronizedBase"],
    "multiprocessing.synchronize": ["SemLock", "Condition", "Event", "Barrier"],
    "socket": ["socket"],
    "_ctypes": ["_CData"],
}


def is_process_object(value: Any) -> bool:
    for base in type(value).__mro__[:-1]:
        if base.__name__ in _BASES.get(base.__module__, ()):
            return base.__name__ != "_CData" or hasattr(value, "_wrapper")
    return False


class _Descriptor:
    def __init__(self, number: int) -> None:
        self._number, self._file = number, _identity_of(number)

    def detach(self) -> int:
        if _identity_of(self._number) != self._file:
            raise OSError("A pipe or socket cannot cross here: its descriptor has been closed.")
        return os.dup(self._number)


def _identity_of(number: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(number)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class _Spawning(bytearray):
    """Stands for multiprocessing's Popen. As an array's memory, it lives as long as the message."""

    DupFd = _Descriptor

    def __init__(self, value: Any) -> None:
        super().__init__(1)
        self._value = value  # A lock's name and a proxy's object go when it does.
        self._duplicates: list[int] = []

    def duplicate_for_child(self, number: int) -> int:
        self._duplicates.append(os.dup(number))
        return self._duplicates[-1]

    def __del__(self, close: Any = os.close) -> None:
        for number in self._duplicates:
            close(number)


def reduce(value: Any) -> tuple[Any, ...]:
    from multiprocessing import connection, context, reduction

    import numpy

    file, spawning, outer = io.BytesIO(), _Spawning(value), context.get_spawning_popen()
    pickler: Any = reduction.ForkingPickler(file, pickle.HIGHEST_PROTOCOL)
    if isinstance(value, connection.Connection):  # A subclass would cross as the bare number.
        pickler.dispatch_table[type(value)] = pickler.dispatch_table[connection.Connection]
    context.set_spawning_popen(spawning)  # type: ignore[arg-type]
    try:
        pickler.dump(value)
    finally:
        context.set_spawning_popen(outer)
    keeper = numpy.frombuffer(spawning, numpy.uint8)
    mark_lent(keeper)
    return _rebuild, (file.getvalue(), keeper)


def _rebuild(pickled: bytes, keeper: object) -> Any:
    return pickle.loads(pickled)
