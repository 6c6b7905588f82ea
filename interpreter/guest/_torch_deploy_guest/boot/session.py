"""An interpreter's time in one pool. The host calls these functions by name."""

import contextlib
import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from _torch_deploy_wire import context

from _torch_deploy_guest.boot import import_path
from _torch_deploy_guest.boot.around_import import around_import
from _torch_deploy_guest.calls import objects
from _torch_deploy_guest.devices.device import payload_device
from _torch_deploy_guest.torch_patches import postponed_imports
from _torch_deploy_guest.torch_patches.thrifty_import import thrifty_import

device = payload_device()
inference_mode = False

_NO_CONTEXT = contextlib.nullcontext()
_intra_op_threads = 0
_cudnn_attention = True
_saves_memory = False
_until_closed = contextlib.ExitStack()


def prepare(folders: list[bytes], sites: list[bytes]) -> None:
    """Once in an interpreter's life."""
    import_path.set_import_path(list(map(os.fsdecode, folders)), list(map(os.fsdecode, sites)))
    around_import("torch", _importing_torch)


def open_session(
    index: int,
    device_name: str,
    intra_op_threads: int,
    infers: bool,
    has_log_sink: bool,
    cudnn_attention: bool,
    saves_memory: bool,
) -> None:
    global _intra_op_threads, _cudnn_attention, _saves_memory, inference_mode
    import_path.check_torch_fits()
    _intra_op_threads, _cudnn_attention = intra_op_threads, cudnn_attention
    _saves_memory = saves_memory
    if not saves_memory:
        postponed_imports.load_kernels()
    if torch := sys.modules.get("torch"):
        _apply_options(torch)
    _until_closed.callback(sys.path.__setitem__, slice(None), sys.path[:])
    device.select(device_name)
    context.index = index
    context.device = device.name
    inference_mode = infers
    if has_log_sink:
        _forward_logging()


def close_session() -> None:
    """Leaves the interpreter ready for another pool. Imported modules stay as they are."""
    objects.kept.clear()
    sys.modules["__main__"] = ModuleType("__main__")
    context.main_module = None
    _until_closed.close()
    if torch := sys.modules.get("torch"):
        torch.set_grad_enabled(True)
        torch.set_default_dtype(torch.float32)
        torch.set_default_device(None)
    free_memory()


def call_context() -> Any:
    """Entered around every call but a factory's."""
    return objects.resolve(0, "torch:inference_mode")() if inference_mode else _NO_CONTEXT


@contextlib.contextmanager
def _importing_torch(torch: ModuleType) -> Iterator[None]:
    with thrifty_import(), postponed_imports.postponing(torch) if _saves_memory else _NO_CONTEXT:
        yield
    device.adopt(torch)
    _apply_options(torch)


def _apply_options(torch: ModuleType) -> None:
    if _intra_op_threads:
        torch.set_num_threads(_intra_op_threads)
    torch.backends.cuda.enable_cudnn_sdp(_cudnn_attention)


def _forward_logging() -> None:
    import logging

    from _torch_deploy_guest.boot.log_handler import HostLogHandler

    handler = HostLogHandler()
    logging.root.addHandler(handler)
    _until_closed.callback(logging.root.removeHandler, handler)
    _until_closed.callback(logging.root.setLevel, logging.root.level)
    logging.root.setLevel(logging.INFO)


def execute(source: str) -> None:
    exec(source, vars(sys.modules["__main__"]))


def evaluate(source: str) -> Any:
    return eval(source, vars(sys.modules["__main__"]))


def check_name(name: str) -> None:
    objects.resolve(0, name)


def drop(number: int) -> None:
    objects.kept.pop(number, None)


def drop_and_free(number: int) -> None:
    drop(number)
    free_memory()


def free_memory() -> None:
    gc.collect()
    trim_memory()


def trim_memory() -> None:
    device.free_cached_memory()
    ctypes.CDLL(None).malloc_trim(0)


def synchronize() -> None:
    device.synchronize()
