"""How an interpreter joins its pool. The host calls these functions by name."""

import contextlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from _torch_deploy_wire import context, main_module, parentage

from _torch_deploy_guest.boot import ending, import_path  # noqa: F401 - sys.path may be broken by the end
from _torch_deploy_guest.boot.around_import import around_import
from _torch_deploy_guest.calls import guard, interruption, objects, thread_state
from _torch_deploy_guest.devices.chosen import device
from _torch_deploy_guest.replicas.memory import free_memory
from _torch_deploy_guest.torch_patches import postponed_imports
from _torch_deploy_guest.torch_patches.thrifty_import import thrifty_import

_intra_op_threads = 0
_cudnn_attention = True
_saves_memory = False


def prepare(host_paths: list[bytes], folders: list[bytes], sites: list[bytes]) -> None:
    import_path.start_like_host(_decoded(host_paths))
    around_import("torch", _importing_torch)
    interruption.listen()
    import_path.set_import_path(_decoded(folders), _decoded(sites))


def _decoded(paths: list[bytes]) -> list[str]:
    return list(map(os.fsdecode, paths))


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
    if torch := sys.modules.get("torch"):
        _apply_options(torch)
    device.select(device_name)
    context.index = index
    context.device = device.name
    guard.inference_mode = infers
    if has_log_sink:
        _forward_logging()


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

    logging.root.addHandler(HostLogHandler())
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


def adopt_host(
    description: main_module.Description | None, argv: list[str], parent: parentage.Parentage
) -> None:
    parentage.adopt(parent)
    sys.argv = argv
    main_module.adopt(description)
