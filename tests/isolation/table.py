"""The table of programs that must give the same outcome with processes and with interpreters.

A program takes `start`, which returns a new Worker, and returns what it saw. It runs in the host,
in an empty working directory, and may change the host's environment and umask.
"""

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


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
