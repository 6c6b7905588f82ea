"""Stops a call, also in a wait. Python leaves a wait only to run the handler of a signal.

Another thread prods the interpreter's own with that signal, until the call has ended. The handler
raises, or else waits for a place where an exception breaks nothing.
"""

import _signal
import _thread
import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import _torch_deploy_native as native
from _torch_deploy_wire.interruptions import CallInterrupted, Interrupted

# An exception between two instructions of these can leave a lock held, or a waiter forgotten.
_LOCKING_MODULES = frozenset(
    """threading queue logging logging.handlers contextlib subprocess weakref _weakrefset
    concurrent.futures._base concurrent.futures.thread concurrent.futures.process
    multiprocessing.synchronize multiprocessing.queues multiprocessing.pool""".split()  # noqa: SIM905
)
# How long one of their functions must have waited in one place, before that wait is ended. Those
# that are named wait for a mutex, which would stay held if they got it just then.
_SECONDS_OF_WAIT = 0.01
_SECONDS_BY_FUNCTION = {
    "__enter__": 0.5,
    "acquire": 0.5,
    "_acquireLock": 0.5,
    "_acquire_restore": float("inf"),
}
_SECONDS_TO_REPEAT = 0.25

# How many seconds a call has between CallInterrupted and Interrupted.
grace = 1.0
# By serial: what cancels a call's coroutine, from any thread. It returns whether to ask again.
cancellers: dict[int, Callable[[], bool]] = {}
_own_thread = _thread.get_ident()
_trip_signal = functools.partial(_thread.interrupt_main, native.wake_signal())  # type: ignore[arg-type]


class Escalation:
    """The exceptions that one call gets."""

    def __init__(self) -> None:
        self._began = self._due = time.monotonic()
        self._count = 0
        self._is_prodded = False
        # The frame and the instruction at which it was last put off, and since when.
        self._place: tuple[FrameType, int] | None = None
        self._since = 0.0

    def prod(self) -> None:
        """On another thread."""
        if time.monotonic() >= self._due and not _is_importing(
            sys._current_frames().get(_own_thread)
        ):
            self._is_prodded = True
            native.wake()

    def raise_if_safe(self, frame: FrameType) -> bool:
        """Returns whether to try again at the next instruction that looks for signals."""
        now = time.monotonic()
        is_prodded, self._is_prodded = self._is_prodded, False
        if now < self._due or _is_importing(frame):
            return False
        if self._place != (frame, frame.f_lasti):
            self._place, self._since = (frame, frame.f_lasti), now
        if frame.f_globals.get("__name__") in _LOCKING_MODULES:
            patience = _SECONDS_BY_FUNCTION.get(frame.f_code.co_name, _SECONDS_OF_WAIT)
            if not is_prodded or now - self._since < patience:
                return True
        if now - self._began < grace and _is_within(frame, _is_finalizer):
            return True
        self._place = None
        self._count += 1
        self._due = now + (grace if self._count == 1 else _SECONDS_TO_REPEAT)
        if not isinstance(sys.unraisablehook, _UnraisableHook):
            sys.unraisablehook = _UnraisableHook(sys.unraisablehook)
        kind = CallInterrupted if self._count == 1 else Interrupted
        raise kind("The call's deadline has passed, or it has been cancelled.")

    def take_back(self) -> None:
        """Python has ignored the last exception."""
        self._count, self._due = self._count - 1, 0


class _UnraisableHook:
    """Python ignores what a finalizer or a callback raises, so we raise it again outside."""

    def __init__(self, previous: Callable[[Any], object]) -> None:
        self._previous = previous

    def __call__(self, unraisable: Any) -> None:
        escalation = _find_escalation()
        if escalation and unraisable.exc_type in (CallInterrupted, Interrupted):
            escalation.take_back()
            [] = iter(_trip_signal, None)  # See _on_signal.
        else:
            self._previous(unraisable)


# The serial of the last plain call to be interrupted, and its escalation.
_latest: tuple[int, Escalation] | None = None


def _of_running_call() -> Escalation | None:
    global _latest
    serial = native.running_serial()
    if not native.was_interrupted(serial):
        return None
    if not _latest or _latest[0] != serial:
        _latest = serial, Escalation()
    return _latest[1]


_find_escalation: Callable[[], Escalation | None] = _of_running_call


def listen() -> None:
    _signal.signal(native.wake_signal(), _on_signal)


def hurry(stuck_after: float) -> None:
    """The host calls this. A call must get both exceptions before it is taken to be stuck."""
    global grace
    grace = min(grace, stuck_after / 2)


@contextlib.contextmanager
def only_if(find: Callable[[], Escalation | None] = lambda: None) -> Iterator[None]:
    """Meanwhile `find` says which call to interrupt, if any. By default, none."""
    global _find_escalation
    outer = _find_escalation
    try:
        _find_escalation = find
        yield
    finally:
        _find_escalation = outer


def _on_signal(number: int, frame: FrameType | None) -> None:
    if not frame or _is_within(frame, _is_ours):
        return
    if (escalation := _find_escalation()) and escalation.raise_if_safe(frame):
        # Python looks for signals after a call, which would be here, but not after unpacking.
        [] = iter(_trip_signal, None)


def interrupt(serial: int) -> bool:
    """On another thread. Returns whether to ask again."""
    if cancel := cancellers.get(serial):
        return cancel()
    if serial != native.running_serial():
        return False
    if escalation := _of_running_call():
        escalation.prod()
    return True


def _is_within(frame: FrameType | None, matches: Callable[[FrameType], bool]) -> bool:
    while frame and not matches(frame):
        frame = frame.f_back
    return frame is not None


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code in (_on_signal.__code__, _UnraisableHook.__call__.__code__)


def _is_finalizer(frame: FrameType) -> bool:
    return frame.f_code.co_name == "__del__" or frame.f_code.co_qualname == "finalize.__call__"


def _is_importing(frame: FrameType | None) -> bool:
    """A module whose import is cut short, torch above all, may never import again."""
    return _is_within(
        frame, lambda each: each.f_code.co_filename == "<frozen importlib._bootstrap>"
    )
