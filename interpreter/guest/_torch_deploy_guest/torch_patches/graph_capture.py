"""Makes the capture of CUDA graphs safe while other interpreters serve.

CUDA's rules are for the process, and torch's defaults assume that nothing else runs in it. A
capture in "global" mode forbids other threads to allocate, and a wait for the whole device ruins
any capture.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

from _torch_deploy_native import ask_host

# Whether this interpreter has begun a capture since its last factory began.
has_captured = False
# The thread of each capture that is under way, by the id of its graph.
_capturing: dict[int, int] = {}


def _pass_gate(step: bytes) -> bool:
    return ask_host("capture_gate", step, (b"", [], [])) is None


def _guard_begin(begin: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(begin)
    def capture_begin(
        self: Any, pool: Any = None, capture_error_mode: str = "global", *args: Any, **kwargs: Any
    ) -> None:
        global has_captured
        if not _pass_gate(b"begin_capture"):
            raise RuntimeError(
                "Cannot capture a CUDA graph: another interpreter has been in"
                " torch.cuda.synchronize() for a minute."
            )
        try:
            mode = "thread_local" if capture_error_mode == "global" else capture_error_mode
            begin(self, pool, mode, *args, **kwargs)
            _capturing[id(self)] = threading.get_ident()
        except BaseException:
            _pass_gate(b"end_capture")
            raise
        has_captured = True

    return capture_begin


def _guard_end(end: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(end)
    def capture_end(self: Any) -> None:
        try:
            end(self)
        finally:
            if _capturing.pop(id(self), None):
                _pass_gate(b"end_capture")

    return capture_end


def _guard_wait(wait: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(wait)
    def synchronize(*args: Any) -> None:
        if threading.get_ident() in _capturing.values():
            raise RuntimeError("Cannot wait for the device during the capture of a CUDA graph.")
        if not _pass_gate(b"begin_wait"):
            raise RuntimeError(
                "Cannot wait for the device: the capture of a CUDA graph began in this process"
                " over a minute ago, and capture_end() has not been called."
            )
        try:
            wait(*args)
        finally:
            _pass_gate(b"end_wait")

    return synchronize


def guard_captures(torch: Any) -> None:
    if not torch.cuda._is_compiled():
        return
    graph = torch.cuda.CUDAGraph
    graph.capture_begin = _guard_begin(graph.capture_begin)
    graph.capture_end = _guard_end(graph.capture_end)
    for name in ("_cuda_synchronize", "_accelerator_synchronizeDevice"):
        setattr(torch._C, name, _guard_wait(getattr(torch._C, name)))
