"""Makes the capture of CUDA graphs safe while other interpreters serve, and beside shared weights.

CUDA's rules are for the process, and torch's defaults assume that nothing else runs in it. A
capture in "global" mode forbids other threads to allocate, and a wait for the whole device ruins
any capture. A graph holds addresses, which change when a weight is shared or stops being shared.
"""

import bisect
import contextlib
import functools
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from _torch_deploy_native import ask_host
from _torch_deploy_wire import storages
from _torch_deploy_wire.interruptions import CallInterrupted

from _torch_deploy_guest.devices.device import Device


class _Capture(NamedTuple):
    thread: int
    graph: Any
    stream: Any
    # The stream that was current, which cannot always capture.
    outer_stream: Any
    pool: Any


class _Contents(NamedTuple):
    # See Device.captured_words.
    words: list[int] | None
    shared_weights: storages.Addresses


# The storages that have been made to read a shared weight.
shared_storages = weakref.WeakSet[Any]()
_contents = weakref.WeakKeyDictionary[Any, _Contents]()
# These are noted before they ask at the gate, so that an interruption cannot lose one. A capture's
# name there is the id of its graph, and a wait's is its thread.
_captures: dict[int, _Capture] = {}
_waiting_threads: set[int] = set()
# Graphs whose capture has failed. torch's allocator of pinned memory still points to them.
_ruined: list[Any] = []


def _pass_gate(step: str, name: int) -> bool:
    return ask_host(step, b"%d" % name, (b"", [], [])) is None


def _has_word_in(words: list[int] | None, storage: Any) -> bool:
    if words is None:
        return True
    start = storages.address_of(storage)
    return bisect.bisect_left(words, start) < bisect.bisect_left(words, start + storage.nbytes())


def uses(graph: Any, storage: Any) -> bool:
    return _has_word_in(_contents[graph].words, storage)


def stop_watching_weights(graph: Any) -> None:
    """For a graph whose owner notices by itself when a weight moves, and must not keep one."""
    _contents[graph] = _Contents(_contents[graph].words, storages.Addresses([]))


def is_ruined(graph: Any) -> bool:
    return graph in _ruined


def is_used_by_a_graph(storage: Any) -> bool:
    return bool(_captures) or any(uses(graph, storage) for graph in list(_contents))


def _guard_begin(begin: Callable[..., None], device: Device) -> Callable[..., None]:
    @functools.wraps(begin)
    def capture_begin(
        self: Any, pool: Any = None, capture_error_mode: str = "global", *args: Any, **kwargs: Any
    ) -> None:
        cuda = sys.modules["torch"].cuda
        pool = cuda.graph_pool_handle() if pool is None else pool
        outer = cuda.current_stream()
        stream = device.stream_for_capture(outer)
        _captures[id(self)] = _Capture(threading.get_ident(), self, stream, outer, pool)
        try:
            if not _pass_gate("begin_capture", id(self)):
                raise RuntimeError(
                    "Cannot capture a CUDA graph: another interpreter has been in"
                    " torch.cuda.synchronize() for a minute."
                )
            _switch_stream(outer, stream)
            mode = "thread_local" if capture_error_mode == "global" else capture_error_mode
            begin(self, pool, mode, *args, **kwargs)
        except CallInterrupted:
            raise  # The capture may have begun, so the guard must abandon it.
        except Exception:
            _forget(id(self))
            raise

    return capture_begin


def _switch_stream(old: Any, new: Any) -> None:
    """The waits order what torch runs as a capture begins, such as seeding its generator."""
    if new != old:
        sys.modules["torch"].cuda.set_stream(new)
        new.wait_stream(old)


def _forget(name: int) -> None:
    _pass_gate("leave_gate", name)
    if capture := _captures.pop(name, None):
        _switch_stream(capture.stream, capture.outer_stream)


def _guard_end(end: Callable[..., None], device: Device) -> Callable[..., None]:
    @functools.wraps(end)
    def capture_end(self: Any) -> None:
        words = None
        with contextlib.suppress(KeyError, RuntimeError):  # torch then says what is wrong.
            words = device.captured_words(_captures[id(self)].stream)
        try:
            end(self)
        except RuntimeError:
            _clean_up_after_failure(self)
            raise
        shared = [each for each in list(shared_storages) if _has_word_in(words, each)]
        _contents[self] = _Contents(words, storages.Addresses(shared))
        _forget(id(self))

    return capture_end


def _guard_replay(replay: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(replay)
    def checked_replay(self: Any) -> None:
        if (contents := _contents.get(self)) and contents.shared_weights.have_changed():
            raise RuntimeError(
                "This CUDA graph reads a shared weight, and the replica has since got its own copy"
                " of that weight, by writing to it or by taking its data_ptr(). Capture the graph"
                " again."
            )
        replay(self)

    return checked_replay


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
    cuda, capture = sys.modules["torch"].cuda, _captures.get(id(graph))
    if capture is None:
        return
    current = cuda.current_stream()
    cuda.set_stream(capture.stream)
    try:
        # torch would warn that the graph is empty.
        with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            graph.capture_end()
    finally:
        cuda.set_stream(capture.outer_stream if current == capture.stream else current)


def _clean_up_after_failure(graph: Any) -> None:
    """torch may have left its allocator and its random generator as during a capture."""
    torch, capture = sys.modules["torch"], _captures.get(id(graph))
    if capture is None:
        return
    _ruined.append(graph)
    try:
        with contextlib.suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(capture.stream.device_index, capture.pool)
            torch._C._cuda_releasePool(capture.stream.device_index, capture.pool)
        with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            # The base class's methods, which do not come back here.
            empty = torch.cuda.CUDAGraph()
            torch._C._CUDAGraph.capture_begin(empty, None, "thread_local")
            torch._C._CUDAGraph.capture_end(empty)
    finally:
        _forget(id(graph))


def guard_captures(torch: Any, device: Device) -> None:
    graph = torch.cuda.CUDAGraph
    graph.capture_begin = _guard_begin(graph.capture_begin, device)
    graph.capture_end = _guard_end(graph.capture_end, device)
    graph.replay = _guard_replay(graph.replay)
    for name in ("_cuda_synchronize", "_accelerator_synchronizeDevice"):
        setattr(torch._C, name, _guard_wait(getattr(torch._C, name)))
