"""An interpreter's time in one pool. The host calls these functions by name."""

import contextlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from _torch_deploy_wire import context, main_module

from _torch_deploy_guest.boot import import_path
from _torch_deploy_guest.boot.around_import import around_import
from _torch_deploy_guest.calls import guard, objects, thread_state
from _torch_deploy_guest.devices.chosen import device
from _torch_deploy_guest.replicas.memory import free_memory
from _torch_deploy_guest.torch_patches import postponed_imports
from _torch_deploy_guest.torch_patches.thrifty_import import thrifty_import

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
    global _intra_op_threads, _cudnn_attention, _saves_memory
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
    guard.inference_mode = infers
    if has_log_sink:
        _forward_logging()


def close_session() -> None:
    """Leaves the interpreter ready for another pool. Imported modules stay as they are."""
    objects.kept.clear()
    objects.checks.clear()
    main_module.adopt(None)
    _until_closed.close()
    thread_state.write(None)
    free_memory()


@contextlib.contextmanager
def _importing_torch(torch: ModuleType) -> Iterator[None]:
    with thrifty_import(), postponed_imports.postponing(torch) if _saves_memory else guard.NO_SCOPE:
        yield
    _apply_options(torch)
    device.adopt(torch)
    thread_state.adopt(torch, device.thread_settings(torch))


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


def drop(numbers: list[int], collects: bool) -> None:
    for number in numbers:
        objects.drop(number)
    if collects:
        free_memory()


def synchronize() -> None:
    device.synchronize()


def adopt_main(description: main_module.Description | None, argv: list[str]) -> None:
    sys.argv = argv
    main_module.adopt(description)
