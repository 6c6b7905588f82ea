"""An interpreter's time in one pool. The host calls these functions by name."""

import contextlib
import ctypes
import gc
import os
import sys
from types import ModuleType
from typing import Any

import torch_deploy._context

from _torch_deploy_guest import import_path, objects
from _torch_deploy_guest.after_import import after_import
from _torch_deploy_guest.devices import payload_device

device = payload_device()
inference_mode = False

_NO_CONTEXT = contextlib.nullcontext()
_intra_op_threads = 0
_until_closed = contextlib.ExitStack()


def prepare(folders: list[bytes], sites: list[bytes]) -> None:
    """Once in an interpreter's life."""
    import_path.set_import_path(list(map(os.fsdecode, folders)), list(map(os.fsdecode, sites)))
    after_import("torch", _apply_thread_count)


def open_session(
    index: int, device_name: str, intra_op_threads: int, infers: bool, has_log_sink: bool
) -> None:
    global _intra_op_threads, inference_mode
    import_path.check_torch_fits()
    _intra_op_threads = intra_op_threads
    if torch := sys.modules.get("torch"):
        _apply_thread_count(torch)
    _until_closed.callback(sys.path.__setitem__, slice(None), sys.path[:])
    device.select(device_name)
    torch_deploy._context.index = index
    torch_deploy._context.device = device.name
    inference_mode = infers
    if has_log_sink:
        _forward_logging()


def close_session() -> None:
    """Leaves the interpreter ready for another pool. Imported modules stay as they are."""
    objects.kept.clear()
    sys.modules["__main__"] = ModuleType("__main__")
    torch_deploy._context.main_module = None
    _until_closed.close()
    if torch := sys.modules.get("torch"):
        torch.set_grad_enabled(True)
        torch.set_default_dtype(torch.float32)
        torch.set_default_device(None)
    free_memory()


def call_context() -> Any:
    """Entered around every call but a factory's."""
    return objects.resolve(0, "torch:inference_mode")() if inference_mode else _NO_CONTEXT


def _apply_thread_count(torch: ModuleType) -> None:
    if _intra_op_threads:
        torch.set_num_threads(_intra_op_threads)


def _forward_logging() -> None:
    import logging

    from _torch_deploy_guest.log_handler import HostLogHandler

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
