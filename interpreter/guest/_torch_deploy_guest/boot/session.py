"""An interpreter's time in one pool. The host calls these functions by name."""

import atexit
import contextlib
import contextvars
import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from _torch_deploy_wire import context, main_module, parentage

from _torch_deploy_guest.boot import ending, import_path
from _torch_deploy_guest.boot.around_import import around_import
from _torch_deploy_guest.calls import guard, interruption, objects, thread_state
from _torch_deploy_guest.devices.chosen import device
from _torch_deploy_guest.replicas.memory import free_memory
from _torch_deploy_guest.reuse import (
    editions,
    fitness,
    lasting,
    module_state,
    registrations,
    settings,
    torch_settings,
)
from _torch_deploy_guest.torch_patches import postponed_imports
from _torch_deploy_guest.torch_patches.thrifty_import import thrifty_import

_intra_op_threads = 0
_cudnn_attention = True
_saves_memory = False
# The context variables of this pool's calls, while it is open.
_context: contextvars.Context | None = None
# Whether threads of the last pool were still running when it closed.
_has_stragglers = False


def prepare(host_paths: list[bytes]) -> None:
    """Once in an interpreter's life."""
    import_path.start_like_host(_decoded(host_paths))
    around_import("torch", _importing_torch)
    around_import("logging", module_state.noting_loggers)
    interruption.listen()
    registrations.watch()
    fitness.note_start()
    lasting.watch_imports()


def check_fits(folders: list[bytes], sites: list[bytes], variables: list[bytes]) -> None:
    """Between pools. Raises unless this interpreter would be as good as new for that one."""
    global _has_stragglers
    if ending.running_threads():
        raise fitness.Unfit("a thread of the last pool is still running")
    if _has_stragglers:
        _forget_pool()
        _has_stragglers = False
    try:
        import_path.set_import_path(_decoded(folders), _decoded(sites))
        fitness.check(dict(entry.partition(b"=")[::2] for entry in variables))
    finally:
        _forget_modules()


def begin_session(folders: list[bytes], sites: list[bytes]) -> None:
    global _context
    _context = lasting.context.copy()
    ctypes.pythonapi.PyContext_Enter(ctypes.py_object(_context))
    import_path.set_import_path(_decoded(folders), _decoded(sites))
    fitness.note_pool()
    interruption.listen()  # The last pool may have put a handler of its own there.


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
    if not saves_memory:
        postponed_imports.load_kernels()
    if torch := sys.modules.get("torch"):
        _apply_options(torch)
    device.select(device_name)
    context.index = index
    context.device = device.name
    guard.inference_mode = infers
    if has_log_sink:
        _forward_logging()


def close_session() -> None:
    """Ends as a worker process does, and leaves nothing for the next pool to find."""
    global _context, _has_stragglers
    if _context is None:
        raise fitness.Unfit("it has not got as far as joining a pool")
    try:
        _finish()
        ending.end_daemon_threads()
        _has_stragglers = bool(ending.running_threads())
    finally:
        ctypes.pythonapi.PyContext_Exit(ctypes.py_object(_context))
        _context = None
    _forget_pool()


def end_process() -> None:
    if _context is not None:
        _finish()
        lasting.unload_others()
        main_module.adopt(None)
        gc.collect()  # Some files, such as gzip's, are whole only once they have been dropped.
    atexit._run_exitfuncs()  # those of the lasting modules


def _finish() -> None:
    if event_loop := sys.modules.get("_torch_deploy_guest.coroutines.event_loop"):
        event_loop.close()
    ending.join_threads()
    ending.run_exit_handlers()
    ending.flush_files()
    objects.kept.clear()
    objects.checks.clear()


def _forget_pool() -> None:
    thread_state.write(None)
    torch_settings.forget_compiled_code()
    fitness.note_libraries()
    _forget_modules()
    torch_settings.forget_removed_operators()
    try:
        settings.restore()
    finally:
        free_memory()


def _forget_modules() -> None:
    registrations.remove_all()
    editions.forget_all()
    lasting.unload_others()
    main_module.adopt(None)
    lasting.restore()
    sys.path_importer_cache.clear()


@contextlib.contextmanager
def _importing_torch(torch: ModuleType) -> Iterator[None]:
    with thrifty_import(), postponed_imports.postponing(torch) if _saves_memory else guard.NO_SCOPE:
        yield
    torch_settings.note(torch)
    fitness.watch_interop_threads(torch)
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
