"""Stops a call, also in a wait. Python leaves a wait only to run the handler of a signal."""

import _signal
import _thread
import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType

import _torch_deploy_native as native


class Interrupted(BaseException):
    __module__ = "torch_deploy"


_own_thread = _thread.get_ident()
_stopped_serial = 0
# By serial: what cancels a call's coroutine, from any thread. It returns whether to ask again.
cancellers: dict[int, Callable[[], bool]] = {}
_is_due: Callable[[], bool] | None = None


def listen() -> None:
    _signal.signal(native.wake_signal(), _on_signal)


@contextlib.contextmanager
def only_if(is_due: Callable[[], bool] = bool) -> Iterator[None]:
    """Meanwhile this decides whether to raise. By default, never."""
    global _is_due
    outer = _is_due
    try:
        _is_due = is_due
        yield
    finally:
        _is_due = outer


def _on_signal(number: int, frame: FrameType | None) -> None:
    global _stopped_serial
    if _is_importing(frame):
        return
    if _is_due:
        if _is_due():
            raise Interrupted
    elif (serial := native.running_serial()) != _stopped_serial and native.was_interrupted(serial):
        _stopped_serial = serial
        raise Interrupted


def interrupt(serial: int) -> bool:
    """On another thread. Returns whether to ask again: a signal just before a wait is lost."""
    if cancel := cancellers.get(serial):
        return cancel()
    if serial != native.running_serial() or serial == _stopped_serial:
        return False
    wake()
    return True


def wake() -> None:
    if not _is_importing(sys._current_frames().get(_own_thread)):
        native.wake()


def _is_importing(frame: FrameType | None) -> bool:
    """A module whose import is cut short, torch above all, may never import again."""
    while frame and frame.f_code.co_filename != "<frozen importlib._bootstrap>":
        frame = frame.f_back
    return frame is not None
