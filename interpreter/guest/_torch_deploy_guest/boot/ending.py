"""What Python does as a process ends, for the end of a pool: threads, exit handlers and files."""

import _io
import _thread
import contextlib
import ctypes
import gc
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from _torch_deploy_guest.reuse import lasting, registrations

_SECONDS_FOR_DAEMONS = 0.25
# Their imports register these once, for what any pool's code may have left.
_STANDARD_HANDLERS = (
    ("multiprocessing.resource_sharer", "stop"),
    ("multiprocessing.util", "_exit_function"),
    ("logging", "shutdown"),
)


def join_threads() -> None:
    if not (threading := sys.modules.get("threading")):
        return
    # These end the workers of concurrent.futures.
    for function in reversed(threading._threading_atexits):
        _report_failure_of(function)
    spared = {*lasting.threads, _thread.get_ident()}
    with _seeming_ended(threading.current_thread()):
        while others := [
            thread
            for thread in threading.enumerate()
            if not thread.daemon and thread.ident not in spared and thread.is_alive()
        ]:
            others[0].join()


@contextlib.contextmanager
def _seeming_ended(thread: Any) -> Iterator[None]:
    """Some threads work until the main one has ended."""
    if sys.version_info >= (3, 13):
        name = "_os_thread_handle" if sys.version_info >= (3, 14) else "_handle"
        getattr(thread, name)._set_done()
        yield
        setattr(thread, name, _thread._make_thread_handle(thread.ident))
    else:
        thread._tstate_lock.release()
        yield
        thread._is_stopped = False
        thread._set_tstate_lock()


def run_exit_handlers() -> None:
    while registrations.exit_handlers:
        _report_failure_of(registrations.exit_handlers.pop())
    for finalizer in reversed(list(weakref.finalize._registry)):  # type: ignore[attr-defined]
        if finalizer.atexit and finalizer not in lasting.finalizers:
            _report_failure_of(finalizer)
    for module, name in _STANDARD_HANDLERS:
        if handler := getattr(sys.modules.get(module), name, None):
            _report_failure_of(handler)
    registrations.cancel_timers()


def flush_files() -> None:
    """The collector may close a file before the buffer that writes to it, or never reach it."""
    gc.unfreeze()
    kinds = [_io._IOBase]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    is_file = set(kinds).__contains__
    for file in [each for each in gc.get_objects() if is_file(type(each))]:
        with contextlib.suppress(Exception):
            file.flush()


def end_daemon_threads() -> None:
    """Each ends at its next Python instruction, so one that is blocked goes on for now."""
    for thread in running_threads():
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread), ctypes.py_object(SystemExit)
        )
    deadline = time.monotonic() + _SECONDS_FOR_DAEMONS
    while running_threads() and time.monotonic() < deadline:
        time.sleep(0.002)


def running_threads() -> set[int]:
    """Those that a pool's code has started."""
    if not _thread._count():
        return set()
    return sys._current_frames().keys() - lasting.threads - {_thread.get_ident()}


def _report_failure_of(handler: Callable[[], object]) -> None:
    try:
        handler()
    except SystemExit:
        pass
    except BaseException:
        with contextlib.suppress(Exception):
            print("Exception ignored in an exit handler:", file=sys.stderr)
            sys.__excepthook__(*sys.exc_info())
