"""What a process asks CUDA's driver about its GPUs. It has no torch of its own."""

import ctypes
import importlib.util
import os
import threading
from typing import Any

# After these, every use of the context fails: an uncorrectable fault of memory or NVLink, a bad
# address or instruction, a time-out, an assertion, and a launch that failed in any other way.
_STICKY_ERRORS = {214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721}
_CAPTURE_MODE_RELAXED, _STREAM_NON_BLOCKING = 2, 1


def _load_driver(mode: int) -> Any:
    try:
        return ctypes.CDLL("libcuda.so.1", mode)
    except OSError:
        return None


def has_driver() -> bool:
    return _load_driver(ctypes.DEFAULT_MODE) is not None


def start_context() -> None:
    """In the background. It takes seconds, which the interpreters would wait for after torch."""
    torch = importlib.util.find_spec("torch")
    library = os.path.join(os.path.dirname((torch and torch.origin) or ""), "lib/libtorch_cuda.so")
    if not os.path.exists(library) or not (driver := _load_driver(ctypes.DEFAULT_MODE)):
        return
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # as a pool does that starts CUDA

    def start() -> None:
        """If it fails, so will the interpreters, which say why."""
        if not driver.cuInit(0):
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)

    threading.Thread(target=start, daemon=True).start()


class GpuWatch:
    """Asks on a stream of its own, in the contexts that the workers have made. For one thread."""

    def __init__(self) -> None:
        self._driver: Any = None
        # By the GPU's index: its context, and the stream.
        self._streams: dict[int, tuple[ctypes.c_void_p, ctypes.c_void_p]] = {}

    def sticky_error(self) -> str | None:
        self._driver = driver = self._driver or _load_driver(os.RTLD_NOLOAD)
        count = ctypes.c_int()
        if not driver or driver.cuDeviceGetCount(ctypes.byref(count)):  # Nobody has started CUDA.
            return None
        # Or these calls would spoil a CUDA graph that a worker is capturing.
        driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_CAPTURE_MODE_RELAXED)))
        for index in range(count.value):
            if (status := self._ask(index)) in _STICKY_ERRORS:
                text = ctypes.c_char_p()
                driver.cuGetErrorString(status, ctypes.byref(text))
                return f"CUDA error {status} ({(text.value or b'').decode()}) on cuda:{index}"
        return None

    def _ask(self, index: int) -> int:
        driver, flags, is_active = self._driver, ctypes.c_uint(), ctypes.c_int()
        if index not in self._streams:
            context, stream = ctypes.c_void_p(), ctypes.c_void_p()
            driver.cuDevicePrimaryCtxGetState(index, ctypes.byref(flags), ctypes.byref(is_active))
            if not is_active:
                return 0
            if status := (
                driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), index)
                or driver.cuCtxSetCurrent(context)
                or driver.cuStreamCreate(ctypes.byref(stream), _STREAM_NON_BLOCKING)
            ):
                return int(status)
            self._streams[index] = context, stream
        context, stream = self._streams[index]
        return int(driver.cuCtxSetCurrent(context) or driver.cuStreamQuery(stream))
