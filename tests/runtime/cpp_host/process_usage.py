"""What this process has now, of the things that an interpreter must give back."""

import ctypes
import os
from pathlib import Path
from typing import NamedTuple

_KEYS_MAX = 1024


class Usage(NamedTuple):
    mebibytes: float
    mappings: int
    descriptors: int
    threads: int
    keys: int

    @classmethod
    def now(cls):
        libc = ctypes.CDLL(None)
        libc.pthread_getspecific.restype = ctypes.c_void_p
        words = Path("/proc/self/smaps_rollup").read_text().split()
        return cls(
            round(int(words[words.index("Anonymous:") + 1]) / 1024, 1),
            len(Path("/proc/self/maps").read_text().splitlines()),
            len(os.listdir("/proc/self/fd")),
            len(os.listdir("/proc/self/task")),
            # Only a key that is in use can be set.
            sum(
                libc.pthread_setspecific(key, ctypes.c_void_p(libc.pthread_getspecific(key))) == 0
                for key in range(_KEYS_MAX)
            ),
        )
