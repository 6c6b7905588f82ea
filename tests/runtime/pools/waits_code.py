"""Ways to wait, and to be stuck."""

import contextlib
import ctypes
import os
import queue
import re
import select
import socket
import subprocess
import threading
import time
from typing import NamedTuple

# Long enough for any machine. No test passes by waiting this out.
LONG = 60


class Gate(NamedTuple):
    reading: int
    writing: int

    def open(self):
        os.write(self.writing, b".")

    def wait(self):
        select.select([self.reading], [], [])

    def ignore_interruptions(self):
        while True:
            with contextlib.suppress(BaseException):
                return self.wait()


def eventually(condition):
    end = time.monotonic() + LONG
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(0.01)
    return found


def keep_gil(mutex):
    ctypes.PyDLL(None).pthread_mutex_lock(ctypes.c_void_p(mutex))


def on_lock():
    (lock := threading.Lock()).acquire()
    lock.acquire()


def on_socket():
    ours, _theirs = socket.socketpair()
    ours.recv(1)


WAITS = {
    "sleep": lambda: time.sleep(3600),
    "lock": on_lock,
    "event": lambda: threading.Event().wait(3600),
    "queue": lambda: queue.SimpleQueue().get(),
    "socket": on_socket,
    "pipe": lambda: os.read(os.pipe()[0], 1),
    "select": lambda: select.select([], [], []),
    "child": lambda: subprocess.run(["sleep", "3600"]),
    "regular expression": lambda: re.match("(a+)+$", "a" * 99 + "b"),
}
endings = []


def wait_in(kind):
    try:
        WAITS[kind]()
    except Exception:
        endings.append("caught")
    finally:
        time.sleep(0.1)  # Only one wait is ended.
        endings.append(kind)


def get_endings():
    return endings


def größe(gate):
    gate.wait()
