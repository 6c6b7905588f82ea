"""The ROCm payload's device. torch calls an AMD GPU "cuda" too, so only the driver differs."""

import ctypes
import os
import sys
from typing import Any

from _torch_deploy_guest.devices.cuda import CudaDevice

_DRIVER = "/dev/kfd"


class RocmDevice(CudaDevice):
    def _has_driver(self) -> bool:
        return os.path.exists(_DRIVER)

    def _why_unusable(self, torch: Any, index: int) -> str | None:
        if not torch.version.hip:
            return (
                f"torch {torch.__version__} in {torch.__path__[0]} has no ROCm. Give"
                ' pytorch_repositories a "rocm" lock or an environment, or set'
                " TORCH_DEPLOY_PACKAGES"
            )
        if not self._has_driver():
            return f"this machine has no AMD GPU driver ({_DRIVER}). Use the device 'cpu'"
        if index >= (count := torch.cuda.device_count()):
            return f"ROCm sees {count} GPUs. Check rocminfo and HIP_VISIBLE_DEVICES"
        return None

    def captured_words(self, stream: Any) -> list[int] | None:
        return None

    def copying_allocator(self, stock: int) -> int:
        return stock

    def _create_stream(self, handle: Any, flags: int) -> None:
        # A lookup in torch's library also finds what that has linked to.
        if status := ctypes.CDLL("libtorch_hip.so").hipStreamCreateWithFlags(handle, flags):
            raise RuntimeError(f"hipStreamCreateWithFlags failed with HIP error {status}")

    def _gpu_of(self, stream: int) -> int:
        """A named stream must be of the interpreter's own GPU."""
        return int(sys.modules["torch"].cuda.current_device())
