"""The functions that entry.cc calls."""

import atexit
import sys
from types import FrameType
from typing import Any

from _torch_deploy_wire.tensors import Message

from _torch_deploy_guest.boot import forks  # noqa: F401 - it registers itself
from _torch_deploy_guest.calls import path
from _torch_deploy_guest.calls.call import Reply
from _torch_deploy_guest.calls.request import Request


def dispatch(fields: tuple[Any, ...], messages: list[Message]) -> list[Reply | None]:
    try:
        return path.answer(Request._make(fields), messages)
    finally:
        _flush()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 - contextlib.suppress would cost every call a microsecond
            stream.flush()
        except Exception:  # closed, or None: no fault of this call
            pass


def is_importing(thread: int) -> bool:
    frame: FrameType | None = sys._current_frames().get(thread)
    while frame and frame.f_code.co_filename != "<frozen importlib._bootstrap>":
        frame = frame.f_back
    return frame is not None


def stop() -> None:
    # These end the workers of concurrent.futures, which the handlers of atexit would wait for.
    for function in reversed(getattr(sys.modules.get("threading"), "_threading_atexits", [])):
        function()
    atexit._run_exitfuncs()
    _flush()
