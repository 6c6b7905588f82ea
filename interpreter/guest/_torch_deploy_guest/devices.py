"""The interpreter's device. This is all that the CPU payload has; cuda.py adds to it."""

from typing import Any


class Device:
    name = "cpu"

    def select(self, name: str) -> None:
        """`name` is as torch spells it, or empty for the payload's default."""
        if name not in ("", "cpu"):
            raise self._no_gpu_support(f"The device {name!r} was asked for")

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
    try:
        from _torch_deploy_guest.cuda import CudaDevice
    except ModuleNotFoundError:
        return Device()
    return CudaDevice()
