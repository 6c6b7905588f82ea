"""What only multiprocessing can pickle: pipes, sockets, queues, locks, shared values and proxies.

They are pickled as for a process that is being spawned. The message holds a duplicate of each
descriptor, which every receiver duplicates again. So it can be read many times, or never. A result
may outlast its interpreter, so the host closes the duplicates of one that it has read.
"""

import io
import os
import pickle
from typing import Any

from _torch_deploy_wire.context import interpreter_index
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
            raise OSError("A pipe or socket cannot be sent: its descriptor has been closed.")
        return os.dup(self._number)


def _identity_of(number: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(number)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class _Spawning(bytearray):
    """Stands for multiprocessing's Popen. As an array's memory, it lives as long as the message.

    Its one byte says whether the host has closed the duplicates.
    """

    DupFd = _Descriptor

    def __init__(self, value: Any) -> None:
        super().__init__(1)
        self._value = value  # A lock's name and a proxy's object go when it does.
        self.duplicates: list[int] = []

    def duplicate_for_child(self, number: int) -> int:
        self.duplicates.append(os.dup(number))
        if interpreter_index() is not None:  # Its end would close what is its own.
            import fcntl

            fcntl.fcntl(self.duplicates[-1], fcntl.F_SETOWN, os.getppid())
        return self.duplicates[-1]

    def __del__(self, close: Any = os.close) -> None:
        for number in () if self[0] else self.duplicates:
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
    for_the_host = [] if interpreter_index() is None else spawning.duplicates
    return _rebuild, (file.getvalue(), keeper, for_the_host)


def _rebuild(pickled: bytes, keeper: Any, for_the_host: list[int]) -> Any:
    value = pickle.loads(pickled)
    if for_the_host and interpreter_index() is None and not keeper[0]:
        keeper[0] = 1
        for number in for_the_host:
            os.close(number)
    return value
