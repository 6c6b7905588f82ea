"""Python's side of what the loader gives an interpreter in place of a process's own."""

import _signal
import functools
import os
import posix
import time
from types import FrameType
from typing import NoReturn

import _torch_deploy_native as native

from _torch_deploy_guest.boot import family, refusals

# The loader's kKilledSignal.
_KILLED = 16


class Killed(BaseException):
    """Unwinds the call of an interpreter that has just ended itself."""


def inherit_process_state(shares_directory: bool, number: int) -> None:
    """Before any of the user's code. `number` counts the interpreters that the host has started."""
    if hasattr(time, "tzset"):  # A cross-built Python lacks it, as conda-forge's for Arm does.
        time.tzset()
    for ignored in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored, _signal.SIG_IGN)
    _signal.signal(_KILLED, _unwind)
    os._exit = posix._exit = _exit
    family.join(number)
    refusals.explain()
    if shares_directory:
        from _torch_deploy_guest.boot import shared_directory  # noqa: F401


def run_signal_handlers() -> None:
    """The host calls this in an idle interpreter. Python has run them by the time it gets here."""


def _unwind(number: int, frame: FrameType | None) -> None:
    if native.running_serial():
        raise Killed


@functools.wraps(os._exit)
def _exit(status: int) -> NoReturn:
    if not family.is_in_host():
        _exit.__wrapped__(status)
    _signal.raise_signal(_KILLED)
    raise SystemExit(status)  # On the main thread, _unwind has raised already.
