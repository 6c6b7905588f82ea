"""Python's view of the environment, working directory and umask that the host has handed down."""

import ctypes
import itertools
import os
import time


def inherit_process_state(shares_directory: bool) -> None:
    entries = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    variables = os.environ._data  # type: ignore[attr-defined]  # os.environb has the same
    variables.clear()
    for entry in itertools.takewhile(lambda each: each is not None, iter(entries)):
        name, equals, value = entry.partition(b"=")
        if equals:
            variables.setdefault(name, value)
    time.tzset()
    if shares_directory:
        from _torch_deploy_guest.boot import shared_directory

        shared_directory.forget_umask()
