"""The programs that must give the same outcome with processes and with interpreters.

A program takes `start`, which returns a new Worker, and returns what it saw. It runs in the host,
in an empty working directory, and may change the host's environment and umask. It names the rows
of the table in docs/serving/host-process.md that it checks.
"""

import time

PROGRAMS = []
# What a worker process may do, and an interpreter refuses with a message that has these words.
REFUSED = []
ROWS = set()


def program(function):
    PROGRAMS.append(function)
    return function


def row(*names):
    ROWS.update(names)
    return program


def refused(name, words):
    ROWS.add(name)

    def add(function):
        REFUSED.append((function, words))
        return function

    return add


class Worker:
    """An executor of one process or interpreter."""

    def __init__(self, executor):
        self.submit = executor.submit
        self.close = executor.shutdown
        self(int)  # A process starts only with its first call.

    def __call__(self, function, *args):
        return self.submit(function, *args).result(timeout=60)


def attempt(function, *args):
    """The result, or the kind of OSError."""
    try:
        return function(*args)
    except OSError as error:
        return type(error).__name__, error.errno


def eventually(condition, *args):
    deadline = time.monotonic() + 40
    while not condition(*args):
        assert time.monotonic() < deadline, f"{condition} never came true"
        time.sleep(0.005)
    return True
