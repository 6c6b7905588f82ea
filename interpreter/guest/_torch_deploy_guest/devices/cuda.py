"""The CUDA payload's device: a stream for each interpreter, and events for tensors that cross.

All interpreters use the device's primary context, so a pointer is good in each of them.
"""

import ctypes
import sys
from typing import Any

from _torch_deploy_guest.devices.device import Device
from _torch_deploy_guest.torch_patches.graph_capture import guard_captures

_CU_STREAM_NON_BLOCKING = 1


class CudaDevice(Device):
    def __init__(self) -> None:
        self._streams: dict[int, Any] = {}
        self._borrowed_on: set[Any] = set()

    def select(self, name: str) -> None:
        self.name = "cpu"
        if name == "cpu" or (not name and not _has_driver()):
            return
        import torch

        device = torch.device(name or "cuda")
        if device.type != "cuda":
            raise ValueError(f"Unknown device {name!r}. Choose cpu, cuda or cuda:INDEX.")
        index = device.index or 0
        if index >= torch.cuda.device_count():
            if not name:
                return
            raise RuntimeError(f"The device {name!r} was asked for, but {_why_missing(torch)}.")
        torch.cuda.set_device(index)
        if index not in self._streams:
            self._streams[index] = _new_stream(torch, index)
        torch.cuda.set_stream(self._streams[index])
        self.name = f"cuda:{index}"

    def adopt(self, torch: Any) -> None:
        guard_captures(torch)

    def receive(self, tensors: list[Any], stream: int | None) -> None:
        import torch

        for device in {tensor.device for tensor in tensors}:
            self._borrowed_on.add(device)
            torch.cuda.current_stream(device).wait_stream(_caller_stream(torch, stream, device))

    def send(self, tensors: list[Any], stream: int | None) -> None:
        import torch

        for device in {tensor.device for tensor in tensors}:
            ours = torch.cuda.current_stream(device)
            theirs = _caller_stream(torch, stream, device)
            if stream is None:
                ours.synchronize()
            else:
                theirs.wait_stream(ours)
            # Our allocator must not reuse the memory while the caller's kernels may read it.
            for tensor in tensors:
                if tensor.device == device:
                    tensor.record_stream(theirs)

    def synchronize(self) -> None:
        for device in self._borrowed_on:
            sys.modules["torch"].cuda.current_stream(device).synchronize()

    def free_cached_memory(self) -> None:
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()


def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _why_missing(torch: Any) -> str:
    remedy = "Use the device 'cpu'"
    if not torch.version.cuda:
        return f"torch {torch.__version__} in {torch.__path__[0]} has no CUDA. Use one that has"
    if not _has_driver():
        return (
            f"this machine has no NVIDIA driver (libcuda.so.1). {remedy}, or a machine with a GPU"
        )
    count = torch.cuda.device_count()
    return f"CUDA sees {count} GPUs. {remedy}, or check nvidia-smi and CUDA_VISIBLE_DEVICES"


def _new_stream(torch: Any, index: int) -> Any:
    # Not torch.cuda.Stream(): each interpreter's torch would make a whole pool of streams, and
    # the first of every pool would land on the same hardware queue.
    torch.cuda.synchronize(index)  # makes the context current
    handle = ctypes.c_void_p()
    driver = ctypes.CDLL("libcuda.so.1")
    if status := driver.cuStreamCreate(ctypes.byref(handle), _CU_STREAM_NON_BLOCKING):
        raise RuntimeError(f"cuStreamCreate failed on cuda:{index} with CUDA error {status}")
    return torch.cuda.ExternalStream(handle.value, index)


def _caller_stream(torch: Any, stream: int | None, device: Any) -> Any:
    if stream:
        return torch.cuda.ExternalStream(stream, device)
    return torch.cuda.default_stream(device)
