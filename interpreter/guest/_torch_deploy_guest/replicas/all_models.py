"""Shares the models of the whole interpreter, also those that it loads later."""

import contextlib
import functools
import logging
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

from _torch_deploy_native import ask_host
from _torch_deploy_wire import context, storages

from _torch_deploy_guest.boot.around_import import around_import
from _torch_deploy_guest.devices.chosen import device
from _torch_deploy_guest.replicas.copy_on_write import is_copy_on_write
from _torch_deploy_guest.replicas.inventory import Inventory
from _torch_deploy_guest.replicas.live_objects import is_dense
from _torch_deploy_guest.replicas.mappings import MappedFiles
from _torch_deploy_guest.replicas.sharing import share_parameters

_MODULE_OF_HOOKS = "torch.nn.modules.module"
_SECONDS_BETWEEN_LOOKS = 1
# After its construction, a model may wait this long for its weights, or for its move to a GPU.
_SECONDS_TO_WATCH = 120
_uses_graphs = False


def share_all_models(cuda_graphs: bool = False) -> tuple[int, int]:
    """See torch_deploy.share_models."""
    global _uses_graphs
    _uses_graphs |= cuda_graphs
    share_later_models()
    inventory = Inventory(context.AllModels())
    _share_and_replay(inventory)
    files = MappedFiles()
    total, shared = sum(storage.nbytes() for storage in inventory.tensors), 0
    for storage in inventory.tensors:
        if is_copy_on_write(storage):
            shared += storage.nbytes()
        elif storage.device.type == "cpu":
            extents = files.extents_of(storages.address_of(storage), storage.nbytes())
            shared += sum(size for place, _, size in extents if place != "cpu")
    return shared, total - shared


def _share_and_replay(inventory: Inventory) -> None:
    """In this order, since a weight that a graph reads cannot move."""
    share_parameters(inventory)
    if _uses_graphs and inventory.tensors:
        from _torch_deploy_guest.replicas.replayed_modules import replay_all_modules

        replay_all_modules()


@functools.cache
def share_later_models() -> None:
    watcher = _Watcher()

    @contextlib.contextmanager
    def importing(module: Any) -> Iterator[None]:
        yield
        module.register_module_parameter_registration_hook(watcher.note)

    if module := sys.modules.get(_MODULE_OF_HOOKS):
        module.register_module_parameter_registration_hook(watcher.note)
    else:
        around_import(_MODULE_OF_HOOKS, importing)


class _Watcher:
    """Shares new modules once their parameters have stopped changing.

    It is safe to share them too early, since they are then shared again after the next change.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        # By id, since a module need not be hashable.
        self._modules = weakref.WeakValueDictionary[int, Any]()
        # None while no thread watches.
        self._deadline: float | None = None

    def note(self, module: Any, name: str, parameter: Any) -> None:
        compiler = sys.modules.get("torch.compiler")
        if compiler and compiler.is_compiling():
            return
        with self._lock:
            self._modules[id(module)] = module
            if self._deadline is None:
                threading.Thread(
                    target=self._watch, name="torch_deploy sharing", daemon=True
                ).start()
            self._deadline = time.monotonic() + _SECONDS_TO_WATCH

    def _watch(self) -> None:
        seen = shared = list[Any]()
        while self._goes_on():
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            before, seen = seen, self._describe()
            if seen and seen == before != shared:
                self._share()
                seen = shared = self._describe()

    def _goes_on(self) -> bool:
        with self._lock:
            if time.monotonic() > (self._deadline or 0):
                self._modules.clear()
                self._deadline = None
            return self._deadline is not None

    def _live_modules(self) -> list[Any]:
        with self._lock:
            return list(self._modules.values())

    def _describe(self) -> list[Any]:
        found = (each for module in self._live_modules() for each in [*module._parameters.values()])
        return [
            (storages.address_of(each.untyped_storage()), each.is_inference() or each._version)
            for each in found
            if each is not None and is_dense(each)
        ]

    def _share(self) -> None:
        try:
            # The models that these replace have gone. Under a server, no end of a call says so.
            device.synchronize()
            ask_host("drop_released", b"", (b"", [], []))
            inventory = Inventory([each._parameters for each in self._live_modules()])
            inventory.has_all_models = True
            _share_and_replay(inventory)
        except Exception:
            logging.getLogger("torch_deploy").exception("A model could not be shared.")
