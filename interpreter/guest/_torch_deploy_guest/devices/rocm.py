"""The ROCm payload's device. torch calls an AMD GPU "cuda" too, so only choosing one differs."""

import os

from _torch_deploy_guest.devices.cuda import CudaDevice

_DRIVER = "/dev/kfd"


class RocmDevice(CudaDevice):
    def select(self, name: str) -> None:
        self.name = "cpu"
        if name == "cpu" or not (name or os.path.exists(_DRIVER)):
            return
        import torch

        device = torch.device(name or "cuda")
        if device.type != "cuda":
            raise ValueError(f"Unknown device {name!r}. AMD GPUs are named cuda or cuda:INDEX.")
        index = device.index or 0
        if problem := _why_unusable(index):
            if name:
                raise RuntimeError(f"The device {name!r} was asked for, but {problem}.")
            return
        torch.cuda.set_device(index)
        torch.cuda.set_stream(self._streams.setdefault(index, torch.cuda.Stream(index)))
        self.name = f"cuda:{index}"


def _why_unusable(index: int) -> str | None:
    import torch

    if not torch.version.hip:
        return (
            f"torch {torch.__version__} in {torch.__path__[0]} has no ROCm. Give"
            ' pytorch_repositories a "rocm" lock or an environment, or set TORCH_DEPLOY_PACKAGES'
        )
    if not os.path.exists(_DRIVER):
        return f"this machine has no AMD GPU driver ({_DRIVER}). Use the device 'cpu'"
    if index >= (count := torch.cuda.device_count()):
        return f"ROCm sees {count} GPUs. Check rocminfo and HIP_VISIBLE_DEVICES"
    return None
