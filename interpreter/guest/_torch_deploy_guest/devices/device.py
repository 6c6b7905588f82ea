"""The interpreter's device. This is all that the CPU payload has; cuda.py and rocm.py add to it."""

import importlib.util
from typing import Any


class Device:
    name = "cpu"

    def select(self, name: str) -> None:
        """`name` is as torch spells it, or empty for the payload's default."""
        if name not in ("", "cpu"):
            raise self._no_gpu_support(f"The device {name!r} was asked for")

    def adopt(self, torch: Any) -> None:
        """Once, when torch has been imported."""

    def receive(self, tensors: list[Any], stream: int | None) -> None:
        """Makes our work on these GPU tensors follow the caller's."""
        raise self._no_gpu_support(f"A tensor on {tensors[0].device} was passed")

    def send(self, tensors: list[Any], stream: int | None) -> None:
        """Makes the caller's work on these GPU tensors follow ours."""
        raise self._no_gpu_support(f"A tensor on {tensors[0].device} was returned")

    def synchronize(self) -> None:
        """Waits for the work that this interpreter has queued."""

    def free_cached_memory(self) -> None:
        """Gives back what the allocator holds for reuse."""

    def _no_gpu_support(self, event: str) -> RuntimeError:
        return RuntimeError(
            f"{event}, but this program runs the CPU interpreter. Build it with --config=cuda"
            ' or accelerator = "cuda", or link @rules_pytorch//interpreter:embedded_cuda.'
        )


def payload_device() -> Device:
    # The ROCm payload has cuda.py too.
    for module, name in (("rocm", "RocmDevice"), ("cuda", "CudaDevice")):
        if importlib.util.find_spec(f"{__package__}.{module}"):
            device: Device = getattr(importlib.import_module(f"{__package__}.{module}"), name)()
            return device
    return Device()
