"""share="parameters": makes a replica's parameters use the process's one copy of equal bytes."""

import logging
import threading

from _torch_deploy_wire import context

from _torch_deploy_guest.replicas.holders import Weight
from _torch_deploy_guest.replicas.inventory import Inventory
from _torch_deploy_guest.replicas.memory import trim_memory
from _torch_deploy_guest.replicas.sharing_on_cpu import share_on_cpu
from _torch_deploy_guest.replicas.sharing_on_gpu import share_on_gpu
from _torch_deploy_guest.replicas.weight_store import Search

_log = logging.getLogger("torch_deploy")
_one_at_a_time = threading.RLock()


def share_parameters(inventory: Inventory) -> None:
    weights, search = inventory.weights(), Search()
    on_cpu = [each for each in weights if each.device.type == "cpu"]
    on_gpu = [each for each in weights if each.device.type != "cpu"]
    with _one_at_a_time:
        if on_cpu:
            share_on_cpu([Weight(each, inventory.tensors[each]) for each in on_cpu], search)
        held = share_on_gpu(on_gpu, search)
    if weights:
        trim_memory()
    if held:
        _warn(
            f"{len(held)} parameters on the GPU, such as"
            f" {inventory.name_of(inventory.tensors[held[0]])}, are not shared. Native code or a"
            " CUDA graph has their addresses, which sharing would change."
        )
    if inventory.packed:
        _warn(
            f'share="parameters" cannot share the weights of {len(inventory.packed)} quantized'
            " layers, which torch keeps in a packed format. Those of torchao can be shared."
        )
    elif not weights and not inventory.has_all_models:
        _warn(
            'share="parameters" found nothing to share. It looks for parameters in what the factory'
            " returned, and a frozen TorchScript model has none. For models in module globals,"
            " return a torch_deploy.AllModels() too."
        )


def _warn(message: str) -> None:
    if context.index == 0:
        _log.warning(message)
