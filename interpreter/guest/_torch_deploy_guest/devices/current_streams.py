"""The thread's current GPU, and its current stream on each, as settings of the guard."""

from typing import Any

from _torch_deploy_guest.calls.thread_state import Setting

# The current GPU, and each GPU's stream as torch numbers it. None until torch has started CUDA.
_Streams = tuple[int, list[tuple[int, int, int]]] | None


def settings(torch: Any) -> list[Setting]:
    native, cuda = torch._C, torch.cuda

    def get() -> _Streams:
        if not cuda.is_initialized():
            return None
        streams = map(native._cuda_getCurrentStream, range(cuda.device_count()))
        return native._cuda_getDevice(), list(streams)

    def set_to(wanted: _Streams) -> None:
        for index in range(cuda.device_count()):
            old, new = cuda.current_stream(index), cuda.default_stream(index)
            if wanted:
                stream_id, _, kind = wanted[1][index]
                new = cuda.Stream(stream_id=stream_id, device_index=index, device_type=kind)
            if new != old:
                new.wait_stream(old)  # Later work still follows what has been queued.
                cuda.set_stream(new)
        cuda.set_device(wanted[0] if wanted else 0)

    return [(get, set_to), (native._cuda_get_sync_debug_mode, native._cuda_set_sync_debug_mode)]
