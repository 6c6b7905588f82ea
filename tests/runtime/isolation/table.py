"""The programs that must give the same outcome with processes and with interpreters.

A program takes `start`, which returns a new Worker, and returns what it saw. It runs in the host,
in an empty working directory, and may change the host's environment and umask. It names the rows
of the table in docs/serving/host-process.md that it checks.
"""

import contextlib
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

PROGRAMS = []
# Those that check a row. The others check what only a Python host hands down.
OF_ROWS = []
# What a worker process may do, and an interpreter refuses with a message that has these words.
REFUSED = []
ROWS = set()


def program(function):
    PROGRAMS.append(function)
    return function


def row(*names):
    ROWS.update(names)

    def add(function):
        OF_ROWS.append(function)
        return program(function)

    return add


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


def spawned():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def outcome(program, open_executor, folder):
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(folder))
        stack.enter_context(mock.patch.dict(os.environ))
        stack.callback(os.umask, os.umask(0o022))
        return program(lambda: Worker(stack.enter_context(open_executor())))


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
