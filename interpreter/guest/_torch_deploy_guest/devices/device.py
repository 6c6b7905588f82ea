"""The interpreter's device. This is all that the CPU payload has; cuda.py and rocm.py add to it."""

from typing import Any

from _torch_deploy_guest.calls.thread_state import Setting


class Device:
    name = "cpu"

    def select(self, name: str) -> None:
        """`name` is as torch spells it, or empty for the payload's default."""
        if name not in ("", "cpu"):
            raise self._no_gpu_support(f"The device {name!r} was asked for")

    def own_stream(self, index: int) -> Any:
        """This interpreter's stream on a GPU."""
        raise self._no_gpu_support(f"A stream on cuda:{index} was asked for")

    def stream_for_capture(self, stream: Any) -> Any:
        """The stream that captures a CUDA graph in place of this one."""
        return stream

    def captured_words(self, stream: Any) -> list[int] | None:
        """Sorted numbers, among them each address in the stream's capture. None if unknown."""
        return None

    def copying_allocator(self, stock: int) -> int:
        """The address of the c10::Allocator for storages that are copied at their first write."""
        return stock

    def adopt(self, torch: Any) -> None:
        """Once, when torch has been imported."""

    def thread_settings(self, torch: Any) -> list[Setting]:
        """The device's part of the state that the guard owns."""
        return []

    def receive(self, tensors: list[Any], stream: int | None) -> frozenset[int]:
        """Makes our work follow the caller's. Returns the GPUs on which that was needed."""
        self._refuse_gpu_tensors(tensors, "passed")
        return frozenset()

    def wait_for_pinned(self, tensors: list[Any]) -> None:
        """Before these are read: a GPU may still be writing to those in pinned memory."""

    def send(self, tensors: list[Any], received_on: frozenset[int], stream: int | None) -> None:
        """Makes the caller's work follow ours, on the GPUs of the results and of the arguments."""
        self._refuse_gpu_tensors(tensors, "returned")

    def abandon_captures(self) -> None:
        """Ends the captures of CUDA graphs that this thread has left open."""

    def check_context(self) -> None:
        """After a failure: if it has spoilt the GPU's context for good, tells the host."""

    def synchronize(self) -> None:
        """Waits for the work that this interpreter has queued."""

    def close(self) -> None:
        """As the interpreter ends: waits for the work of all its streams."""

    def free_cached_memory(self) -> None:
        """Gives back what the allocator holds for reuse."""

    def _refuse_gpu_tensors(self, tensors: list[Any], event: str) -> None:
        for tensor in tensors:
            if getattr(tensor, "is_cuda", False):
                raise self._no_gpu_support(f"A tensor on {tensor.device} was {event}")

    def _no_gpu_support(self, event: str) -> RuntimeError:
        return RuntimeError(
            f"{event}, but this program runs the CPU interpreter. Build it with --config=cuda"
            ' or accelerator = "cuda", or link @rules_pytorch//interpreter:embedded_cuda.'
        )
