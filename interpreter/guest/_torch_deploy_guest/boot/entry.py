"""The functions that entry.cc calls."""

import sys
from typing import Any

from _torch_deploy_wire.tensors import Message

from _torch_deploy_guest.boot import session  # noqa: F401 - before sys.path can hide it
from _torch_deploy_guest.calls import path
from _torch_deploy_guest.calls.call import Reply
from _torch_deploy_guest.calls.interruption import interrupt  # noqa: F401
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
