"""How long a pool stays open: until it is closed, nothing refers to it, or Python exits."""

from __future__ import annotations

import atexit
import functools
import json
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from _torch_deploy_wire import exceptions

from torch_deploy import _events
from torch_deploy._core import native
from torch_deploy._records import LogRecord
from torch_deploy._runners import Runner

# Until they have closed, which for one that was dropped is when its calls have ended.
_open_cores: set[native.Pool] = set()


class Owner:
    """Keeps a pool open. The pool, its objects, its leases and its unread futures refer to it."""

    def __init__(
        self,
        open_core: Callable[[int], native.Pool],
        log_sink: Callable[[LogRecord], object] | None,
    ) -> None:
        self.callbacks, self._log = Runner(grows=True), Runner(grows=False)
        self._process = os.getpid()
        log_token = _events.listen(functools.partial(_log, log_sink, self._log)) if log_sink else 0
        try:
            self.core = open_core(log_token)
        except BaseException:
            _events.forget(log_token)
            raise
        _events.start()
        _open_cores.add(self.core)
        forget = functools.partial(_forget, self.core, log_token)
        self.core.push_event_when_closed(_events.listen(forget))
        weakref.finalize(self, _close_dropped, self.core).atexit = False  # _close_all does that

    def close(self, timeout: float | None = None) -> None:
        """Also waits for the callbacks and the log sink, unless there is a timeout."""
        _wait_until_closed(self.core, timeout)
        if timeout is None and self._process == os.getpid():
            _events.flush()
            self.callbacks.wait()
            self._log.wait()


def _log(sink: Callable[[LogRecord], object], runner: Runner, *fields: Any) -> None:
    interpreter, level, logger, message, error, extra = fields
    exception = exceptions.loads(error[0], error[1], error[2], None) if error else None
    record = LogRecord(interpreter, level, logger, message, exception, json.loads(extra))
    _events.hand_over(functools.partial(sink, record), runner)


def _forget(core: native.Pool, log_token: int) -> None:
    _open_cores.discard(core)
    _events.forget(log_token)


def _wait_until_closed(core: native.Pool, timeout: float | None = None) -> None:
    try:
        core.close() if timeout is None else core.close_within(timeout)
    except (KeyboardInterrupt, SystemExit):  # Or the process would wait for them as it exits.
        core.abandon()
        raise


def _close_dropped(core: native.Pool) -> None:
    core.begin_close()
    if not core.has_calls():  # It is quick, and the next pool can then have the interpreters.
        core.close()


@atexit.register
def _close_all() -> None:
    # After Ctrl-C, nobody wants to wait for the work that it interrupted. Nor does anybody need the
    # answer to a call that a daemon thread is waiting in.
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    cores = list(_open_cores)
    for core in cores:
        core.begin_close()
        core.abandon() if was_interrupted else core.cancel_calls("direct")
    try:
        for core in cores:
            _wait_until_closed(core)
    except (KeyboardInterrupt, SystemExit):
        for core in cores:
            core.abandon()
        raise
    _events.stop()
