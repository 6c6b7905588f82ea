"""The CUDA payload's device: a stream for each interpreter, and events for tensors that cross.

All interpreters use the device's primary context, so a pointer is good in each of them.

An interpreter's own stream stands in for a process's default stream. All its threads start on it.
It is a blocking stream, so CUDA orders it with whatever is launched on the real default stream,
but not with the other interpreters' streams.
"""

import ctypes
import functools
import os
import sys
import threading
from typing import Any

from _torch_deploy_native import ask_host, ordering_allocator

from _torch_deploy_guest.calls import value_codec
from _torch_deploy_guest.calls.thread_state import Setting
from _torch_deploy_guest.devices import captured_addresses, current_streams, driver
from _torch_deploy_guest.devices.device import Device
from _torch_deploy_guest.torch_patches import graph_capture, taken_addresses

_CU_STREAM_LEGACY = 1
# From cuInit: the driver is a stub, or no device is visible.
_NO_GPU = {34, 100}
# After these, every use of the context fails: an uncorrectable fault of memory or NVLink, a bad
# address or instruction, a time-out, an assertion, and a launch that failed in any other way.
_STICKY_ERRORS = {214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721}


class CudaDevice(Device):
    def __init__(self) -> None:
        self._streams: dict[int, Any] = {}
        self._capture_streams: dict[int, Any] = {}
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
            self._refuse_broken_gpu(torch)
            return
        self._enter_own_stream(index)
        self._start_threads_on_own_stream(index)
        _refuse_other_visible_gpus(torch)
        self.name = f"cuda:{index}"

    def _enter_own_stream(self, index: int) -> None:
        cuda = sys.modules["torch"].cuda
        cuda.set_device(index)
        cuda.set_stream(self.own_stream(index))

    def _start_threads_on_own_stream(self, index: int) -> None:
        """Any other thread is on the default stream, where it waits for every interpreter."""
        stock = vars(threading.Thread)["_bootstrap_inner"]

        def start(thread: threading.Thread) -> None:
            try:
                if sys.modules["torch"].cuda.is_initialized():  # It is not in a forked child.
                    self._enter_own_stream(index)
            finally:
                stock(thread)

        threading.Thread._bootstrap_inner = start  # type: ignore[attr-defined]

    def own_stream(self, index: int) -> Any:
        if index not in self._streams:
            self._streams.setdefault(index, self._new_stream(index, is_blocking=True))
        return self._streams[index]

    def stream_for_capture(self, stream: Any) -> Any:
        # While a blocking stream captures, nothing in the process may use the default stream.
        index = stream.device_index
        if index not in self._streams or stream != self._streams[index]:
            return stream
        if index not in self._capture_streams:
            self._capture_streams[index] = self._new_stream(index, is_blocking=False)
        return self._capture_streams[index]

    def captured_words(self, stream: Any) -> list[int] | None:
        is_readable = hasattr(driver.library(), "cuFuncGetParamInfo")  # since CUDA 12.4
        return captured_addresses.captured_words(stream.cuda_stream) if is_readable else None

    def copying_allocator(self, stock: int) -> int:
        return _ordering_allocator(stock)

    def adopt(self, torch: Any) -> None:
        if torch.cuda._is_compiled():
            graph_capture.guard_captures(torch, self)
            taken_addresses.note_taken_addresses(torch)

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
            ours, theirs = torch.cuda.current_stream(index), self._caller_stream(stream, index)
            if not self._are_ordered(ours, theirs):
                ours.wait_stream(theirs)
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
            elif not self._are_ordered(ours, theirs):
                theirs.wait_stream(ours)
            # Our allocator must not reuse the memory while the caller's kernels may read it.
            reader = ours if self._are_ordered(ours, theirs) else theirs
            for tensor in tensors:
                if getattr(tensor, "is_cuda", False) and tensor.device.index == index:
                    tensor.record_stream(reader)

    def _are_ordered(self, ours: Any, theirs: Any) -> bool:
        """Then they need no event. One on the default stream would wait for every interpreter."""
        index = ours.device_index
        is_own = index in self._streams and ours == self._streams[index]
        return bool(is_own and theirs == sys.modules["torch"].cuda.default_stream(index))

    def check_context(self) -> None:
        for index, stream in self._streams.items():
            status = driver.library().cuStreamQuery(ctypes.c_void_p(stream.cuda_stream))
            if status in _STICKY_ERRORS:
                cause = ctypes.c_char_p()
                driver.library().cuGetErrorString(status, ctypes.byref(cause))
                message = (
                    f"CUDA error {status} ({(cause.value or b'').decode()}) has corrupted the"
                    f" context of cuda:{index}, which the whole process shares. Restart the"
                    " process."
                )
                ask_host("spoil", b"0", value_codec.encode_plain(message))

    def synchronize(self) -> None:
        for index in self._borrowed_on:
            sys.modules["torch"].cuda.current_stream(index).synchronize()

    def close(self) -> None:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            for index in {*self._streams, *self._borrowed_on, torch.cuda.current_device()}:
                torch.cuda.synchronize(index)
            torch.cuda.empty_cache()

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
            driver.library()
        except OSError:
            return False
        return True

    def _refuse_broken_gpu(self, torch: Any) -> None:
        """The CPU stands in only where there is no GPU to be had, or torch is for the CPU."""
        if torch.version.cuda and (status := driver.library().cuInit(0)) not in _NO_GPU:
            raise RuntimeError(
                f"There is an NVIDIA driver, but torch can use no GPU (cuInit gave {status})."
                " Check nvidia-smi, or ask for the device 'cpu'."
            )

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

    def _new_stream(self, index: int, is_blocking: bool) -> Any:
        # Not torch.cuda.Stream(): each interpreter's torch would make a whole pool of streams, and
        # the first of every pool would land on the same hardware queue.
        torch, handle = sys.modules["torch"], ctypes.c_void_p()
        with torch.cuda.device(index):
            torch.cuda.mem_get_info(index)  # makes the context current
            self._create_stream(ctypes.byref(handle), int(not is_blocking))
        return torch.cuda.ExternalStream(handle.value, index)

    def _create_stream(self, handle: Any, flags: int) -> None:
        driver.call("cuStreamCreate", handle, flags)

    def _gpu_of(self, stream: int) -> int:
        context, index = ctypes.c_void_p(), ctypes.c_int()
        driver.call("cuStreamGetCtx", ctypes.c_void_p(stream), ctypes.byref(context))
        driver.call("cuCtxPushCurrent_v2", context)
        driver.call("cuCtxGetDevice", ctypes.byref(index))
        driver.call("cuCtxPopCurrent_v2", ctypes.byref(context))
        return index.value


def _refuse_other_visible_gpus(torch: Any) -> None:
    """CUDA has read CUDA_VISIBLE_DEVICES already, so code that sets it would get the wrong GPU."""
    putenv, variable = os.putenv, "CUDA_VISIBLE_DEVICES"
    visible = os.environ.get(variable) or ",".join(map(str, range(torch.cuda.device_count())))

    def checked(name: Any, value: Any) -> None:
        wanted = os.fsdecode(value)
        is_same = f"{visible},".startswith(f"{wanted},")  # Hiding later GPUs renumbers none.
        if os.fsdecode(name) == variable and not is_same and torch.cuda.is_initialized():
            raise RuntimeError(
                f"Setting {variable} to {wanted!r} would have no effect: this process has started"
                f" CUDA with {visible!r}. Set it before the process starts, or use the pool's"
                " `devices` or serve's --devices. For a child process, pass it in `env`."
            )
        putenv(name, value)

    os.putenv = checked


def _gpus_of(tensors: list[Any]) -> frozenset[int]:
    return frozenset(each.device.index for each in tensors if getattr(each, "is_cuda", False))


def _has_pinned(torch: Any, tensors: list[Any]) -> bool:
    on_cpu = (each for each in tensors if getattr(each, "is_cpu", False))
    return bool(torch.cuda.is_initialized()) and any(each.is_pinned() for each in on_cpu)


@functools.cache
def _ordering_allocator(stock: int) -> int:
    functions = (
        ctypes.CDLL("libtorch_cuda.so").aoti_torch_get_current_cuda_stream,
        driver.library().cuStreamIsCapturing,
        driver.library().cuStreamSynchronize,
    )
    return ordering_allocator(
        stock, *(ctypes.cast(f, ctypes.c_void_p).value or 0 for f in functions)
    )
