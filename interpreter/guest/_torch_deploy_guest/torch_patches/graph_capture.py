"""Makes the capture of CUDA graphs safe while other interpreters serve.

CUDA's rules are for the process, and torch's defaults assume that nothing else runs in it. A
capture in "global" mode forbids other threads to allocate, and a wait for the whole device ruins
any capture.
"""

import contextlib
import functools
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from _torch_deploy_native import ask_host


class _Capture(NamedTuple):
    thread: int
    graph: Any
    stream: Any
    pool: Any


# Whether this interpreter has begun a capture since its last factory began.
has_captured = False
# These are noted before they ask at the gate, so that an interruption cannot lose one. A capture's
# name there is the id of its graph, and a wait's is its thread.
_captures: dict[int, _Capture] = {}
_waiting_threads: set[int] = set()


def _pass_gate(step: str, name: int) -> bool:
    return ask_host(step, b"%d" % name, (b"", [], [])) is None


def _guard_begin(begin: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(begin)
    def capture_begin(
        self: Any, pool: Any = None, capture_error_mode: str = "global", *args: Any, **kwargs: Any
    ) -> None:
        global has_captured
        cuda = sys.modules["torch"].cuda
        pool = cuda.graph_pool_handle() if pool is None else pool
        _captures[id(self)] = _Capture(threading.get_ident(), self, cuda.current_stream(), pool)
        try:
            if not _pass_gate("begin_capture", id(self)):
                raise RuntimeError(
                    "Cannot capture a CUDA graph: another interpreter has been in"
                    " torch.cuda.synchronize() for a minute."
                )
            mode = "thread_local" if capture_error_mode == "global" else capture_error_mode
            begin(self, pool, mode, *args, **kwargs)
        except Exception:
            _forget(id(self))
            raise
        has_captured = True

    return capture_begin


def _forget(name: int) -> None:
    _pass_gate("leave_gate", name)
    _captures.pop(name, None)


def _guard_end(end: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(end)
    def capture_end(self: Any) -> None:
        try:
            end(self)
        except Exception:
            _forget(id(self))
            raise
        _forget(id(self))

    return capture_end


def _guard_wait(wait: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(wait)
    def synchronize(*args: Any) -> None:
        thread = threading.get_ident()
        if any(capture.thread == thread for capture in list(_captures.values())):
            raise RuntimeError("Cannot wait for the device during the capture of a CUDA graph.")
        _waiting_threads.add(thread)
        try:
            if not _pass_gate("begin_wait", thread):
                raise RuntimeError(
                    "Cannot wait for the device: the capture of a CUDA graph began in this process"
                    " over a minute ago, and capture_end() has not been called."
                )
            wait(*args)
        finally:
            _end_wait(thread)

    return synchronize


def _end_wait(thread: int) -> None:
    _pass_gate("leave_gate", thread)
    _waiting_threads.discard(thread)


def abandon_captures() -> None:
    """Ends what this thread has left open, which would keep the gate shut for the process."""
    thread = threading.get_ident()
    if thread in _waiting_threads:
        _end_wait(thread)
    for capture in [each for each in list(_captures.values()) if each.thread == thread]:
        abandon(capture.graph)


def abandon(graph: Any) -> None:
    torch, capture = sys.modules["torch"], _captures.get(id(graph))
    if capture is None:
        return
    # torch would warn that a graph is empty.
    with torch.cuda.stream(capture.stream), warnings.catch_warnings(action="ignore"):
        try:
            graph.capture_end()
        except RuntimeError:
            # torch may have left its allocator and its random generator as during a capture.
            with contextlib.suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(capture.stream.device_index, capture.pool)
            empty = torch.cuda.CUDAGraph()
            with contextlib.suppress(RuntimeError):
                empty.capture_begin()
                empty.capture_end()


def guard_captures(torch: Any) -> None:
    if not torch.cuda._is_compiled():
        return
    graph = torch.cuda.CUDAGraph
    graph.capture_begin = _guard_begin(graph.capture_begin)
    graph.capture_end = _guard_end(graph.capture_end)
    for name in ("_cuda_synchronize", "_accelerator_synchronizeDevice"):
        setattr(torch._C, name, _guard_wait(getattr(torch._C, name)))
