"""The CUDA payload's device: a stream for each interpreter, and events for tensors that cross.

All interpreters use the device's primary context, so a pointer is good in each of them.
"""

import ctypes
import functools
import sys
from typing import Any

from _torch_deploy_native import ask_host

from _torch_deploy_guest.calls import value_codec
from _torch_deploy_guest.calls.thread_state import Setting
from _torch_deploy_guest.devices import current_streams
from _torch_deploy_guest.devices.device import Device
from _torch_deploy_guest.torch_patches import graph_capture

_CU_STREAM_NON_BLOCKING = 1
_CU_STREAM_LEGACY = 1
# After these, every use of the context fails: an uncorrectable fault of memory or NVLink, a bad
# address or instruction, a time-out, an assertion, and a launch that failed in any other way.
_STICKY_ERRORS = {214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721}


class CudaDevice(Device):
    def __init__(self) -> None:
        self._streams: dict[int, Any] = {}
        self._borrowed_on: set[int] = set()

    def select(self, name: str) -> None:
        self.name = "cpu"
        if name == "cpu" or (not name and not self._has_driver()):
            return
        import torch

        device = torch.device(name or "cuda")
        if device.type != "cuda":
            raise ValueError(f"Unknown device {name!r}. Choose cpu, cuda or cuda:INDEX.")
        index = device.index or 0
        if problem := self._why_unusable(torch, index):
            if name:
                raise RuntimeError(f"The device {name!r} was asked for, but {problem}.")
            return
        torch.cuda.set_device(index)
        torch.cuda.set_stream(self.own_stream(index))
        self.name = f"cuda:{index}"

    def own_stream(self, index: int) -> Any:
        if index not in self._streams:
            self._streams[index] = self._new_stream(sys.modules["torch"], index)
        return self._streams[index]

    def adopt(self, torch: Any) -> None:
        graph_capture.guard_captures(torch)

    def thread_settings(self, torch: Any) -> list[Setting]:
        return current_streams.settings(torch) if torch.cuda._is_compiled() else []

    def abandon_captures(self) -> None:
        graph_capture.abandon_captures()

    def receive(self, tensors: list[Any], stream: int | None) -> frozenset[int]:
        torch = sys.modules.get("torch")
        if torch is None:
            return frozenset()
        indexes = _gpus_of(tensors)
        if has_pinned := _has_pinned(torch, tensors):
            ask_host("borrow_pinned", b"", (b"", [], []))
        if has_pinned or (stream is not None and torch.cuda.is_initialized()):
            indexes |= {torch.cuda.current_device()}
        for index in indexes:
            torch.cuda.current_stream(index).wait_stream(self._caller_stream(stream, index))
        self._borrowed_on |= indexes
        return indexes

    def wait_for_pinned(self, tensors: list[Any]) -> None:
        if (torch := sys.modules.get("torch")) and _has_pinned(torch, tensors):
            torch.cuda.current_stream().synchronize()

    def send(self, tensors: list[Any], received_on: frozenset[int], stream: int | None) -> None:
        for index in _gpus_of(tensors) | received_on:
            ours = sys.modules["torch"].cuda.current_stream(index)
            theirs = self._caller_stream(stream, index)
            if stream is None:
                ours.synchronize()
            else:
                theirs.wait_stream(ours)
            # Our allocator must not reuse the memory while the caller's kernels may read it.
            for tensor in tensors:
                if getattr(tensor, "is_cuda", False) and tensor.device.index == index:
                    tensor.record_stream(theirs)

    def check_context(self) -> None:
        for index, stream in self._streams.items():
            status = _driver().cuStreamQuery(ctypes.c_void_p(stream.cuda_stream))
            if status in _STICKY_ERRORS:
                cause = ctypes.c_char_p()
                _driver().cuGetErrorString(status, ctypes.byref(cause))
                message = (
                    f"CUDA error {status} ({(cause.value or b'').decode()}) has spoilt the context"
                    f" of cuda:{index}, which the whole process shares. Restart the process."
                )
                ask_host("spoil", b"0", value_codec.encode_plain(message))

    def synchronize(self) -> None:
        for index in self._borrowed_on:
            sys.modules["torch"].cuda.current_stream(index).synchronize()

    def free_cached_memory(self) -> None:
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()

    def _caller_stream(self, stream: int | None, index: int) -> Any:
        """What the caller's work on a GPU's tensors is queued on. It may be another GPU's."""
        cuda = sys.modules["torch"].cuda
        if stream is None or stream <= _CU_STREAM_LEGACY:
            return cuda.default_stream(index)
        return cuda.ExternalStream(stream, self._gpu_of(stream) if cuda.device_count() > 1 else 0)

    def _has_driver(self) -> bool:
        try:
            _driver()
        except OSError:
            return False
        return True

    def _why_unusable(self, torch: Any, index: int) -> str | None:
        remedy = "Use the device 'cpu'"
        if index < (count := torch.cuda.device_count()):
            return None
        if not torch.version.cuda:
            return f"torch {torch.__version__} in {torch.__path__[0]} has no CUDA. Use one that has"
        if not self._has_driver():
            problem = "this machine has no NVIDIA driver (libcuda.so.1)"
            return f"{problem}. {remedy}, or a machine with a GPU"
        return f"CUDA sees {count} GPUs. {remedy}, or check nvidia-smi and CUDA_VISIBLE_DEVICES"

    def _new_stream(self, torch: Any, index: int) -> Any:
        # Not torch.cuda.Stream(): each interpreter's torch would make a whole pool of streams, and
        # the first of every pool would land on the same hardware queue.
        handle = ctypes.c_void_p()
        with torch.cuda.device(index):
            torch.cuda.synchronize(index)  # makes the context current
            _call_driver("cuStreamCreate", ctypes.byref(handle), _CU_STREAM_NON_BLOCKING)
        return torch.cuda.ExternalStream(handle.value, index)

    def _gpu_of(self, stream: int) -> int:
        context, index = ctypes.c_void_p(), ctypes.c_int()
        _call_driver("cuStreamGetCtx", ctypes.c_void_p(stream), ctypes.byref(context))
        _call_driver("cuCtxPushCurrent_v2", context)
        _call_driver("cuCtxGetDevice", ctypes.byref(index))
        _call_driver("cuCtxPopCurrent_v2", ctypes.byref(context))
        return index.value


def _gpus_of(tensors: list[Any]) -> frozenset[int]:
    return frozenset(each.device.index for each in tensors if getattr(each, "is_cuda", False))


def _has_pinned(torch: Any, tensors: list[Any]) -> bool:
    on_cpu = (each for each in tensors if getattr(each, "is_cpu", False))
    return bool(torch.cuda.is_initialized()) and any(each.is_pinned() for each in on_cpu)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call_driver(function: str, *arguments: object) -> None:
    if status := getattr(_driver(), function)(*arguments):
        raise RuntimeError(f"{function} failed with CUDA error {status}")
