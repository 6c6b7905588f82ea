"""What comes before Python is finalized: threads, exit handlers, files and the device."""

import _io
import _thread
import atexit
import contextlib
import ctypes
import gc
import sys
from types import FrameType

from _torch_deploy_guest.calls import objects
from _torch_deploy_guest.devices.chosen import device


def finish(is_killed: bool) -> None:
    """Finalization would join threads and run exit handlers too, but only after the device."""
    threading = sys.modules.get("threading")
    with contextlib.ExitStack() as steps:  # The last runs first, and all run whichever fails.
        steps.callback(device.close)
        steps.callback(objects.kept.clear)
        if is_killed:
            _replace_standard_streams()
            atexit._clear()
            if threading:
                vars(threading)["_shutdown"] = lambda: None
            return
        steps.callback(_hold_modules_of_threads)
        steps.callback(_flush_files)
        steps.callback(_replace_standard_streams)
        steps.callback(atexit._run_exitfuncs)
        if threading:
            steps.callback(threading._shutdown)
        if event_loop := sys.modules.get("_torch_deploy_guest.coroutines.event_loop"):
            event_loop.close()


def finish_beside_call() -> None:
    """On another thread, as the process exits while a call will not stop."""
    _flush_files()
    atexit._run_exitfuncs()
    _flush_files()


def _replace_standard_streams() -> None:
    """Python aborts if it finalizes one whose lock a daemon thread holds. The new have no lock."""
    if len(sys._current_frames()) == 1:
        return
    for name in ("stdin", "stdout", "stderr"):
        old, new = getattr(sys, f"__{name}__", None), None
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(old))
        with contextlib.suppress(OSError, ValueError):  # It is closed.
            if old and name != "stdin":
                raw = _io.FileIO(old.fileno(), "w", closefd=False)
                new = _io.TextIOWrapper(raw, old.encoding, old.errors, write_through=True)
        setattr(sys, f"__{name}__", new)
        if getattr(sys, name, None) is old:
            setattr(sys, name, new)


def _hold_modules_of_threads() -> None:
    """A daemon thread keeps its modules' globals, and so their files, from being dropped.

    Finalization clears the globals only of those modules that are themselves still alive.
    """
    held = set()
    frame: FrameType | None
    for thread, frame in sys._current_frames().items():
        while frame and thread != _thread.get_ident():
            held.add(frame.f_globals.get("__name__", ""))
            frame = frame.f_back
    vars(sys)["_modules_of_threads"] = [sys.modules.get(name) for name in held]


def _flush_files() -> None:
    """The collector may close a file before the buffer that writes to it, or never reach it."""
    gc.unfreeze()
    kinds = [_io._IOBase]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    is_file = set(kinds).__contains__
    for file in [each for each in gc.get_objects() if is_file(type(each))]:
        with contextlib.suppress(Exception):
            file.flush()
