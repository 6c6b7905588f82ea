"""share="parameters": moves a replica's parameters onto other replicas' that have equal bytes."""

import collections
import logging
import sys
from typing import Any

from _torch_deploy_wire import context
from _torch_deploy_wire.storages import as_bytes

from _torch_deploy_guest.replicas import weight_file
from _torch_deploy_guest.replicas.inventory import Inventory
from _torch_deploy_guest.replicas.memory import free_memory
from _torch_deploy_guest.replicas.weight_file import WeightFile
from _torch_deploy_guest.replicas.write_watch import WriteWatch, is_watched
from _torch_deploy_guest.torch_patches import graph_capture

# What a replica has for later ones: ("file", a ticket), or ("storage", a tensor of its bytes).
Offer = tuple[str, Any]
# The tensors on one storage.
Group = list[Any]
_WORTH_FREEING = 16 << 20
_log = logging.getLogger("torch_deploy")


def share_parameters(inventory: Inventory, offers: list[Offer], watch: WriteWatch) -> list[Offer]:
    """Returns what had no match, for later replicas."""
    groups = parameter_groups(inventory)
    if problem := _why_not_shared(inventory, groups):
        if context.index == 0:
            _log.warning(problem)
        if graph_capture.has_captured:
            return []
    groups = [group for group in groups if not _is_shared(group[0].untyped_storage())]
    files = [WeightFile(ticket) for kind, ticket in offers if kind == "file"]
    offered = [file.tensor(index) for file in files for index in range(len(file.sizes))]
    offered += [storage for kind, storage in offers if kind == "storage"]
    on_cpu = sum(_bytes_of(group).numel() for group in groups if group[0].is_cpu)
    unmatched = merge(groups, offered)
    for group in groups:
        if group[0].is_cuda:
            watch.add(group, inventory.name_of(group))
    new_offers = _offer(unmatched)
    # A collection takes a tenth of a second, and the replicas take their turns one by one.
    if on_cpu + sum(storage.numel() for storage in offered) >= _WORTH_FREEING:
        free_memory()
    return new_offers


def _is_shared(storage: Any) -> bool:
    """Whether it has come from torch_deploy.shared."""
    return bool(weight_file.place_of(storage)) or is_watched(storage)


def _why_not_shared(inventory: Inventory, groups: list[Group]) -> str | None:
    if graph_capture.has_captured:
        return (
            "The parameters are not shared: the factory captured a CUDA graph, which holds their"
            " addresses. Capture in a later call, or use torch_deploy.shared."
        )
    if inventory.packed:
        return (
            f'share="parameters" cannot share the weights of {len(inventory.packed)} quantized'
            " layers, which torch has packed out of reach. torchao's can be shared."
        )
    if not groups and not inventory.has_all_models:
        return (
            'share="parameters" found nothing to share. It looks for parameters in what the factory'
            " returned, and a frozen TorchScript model has none. For models in module globals,"
            " return a torch_deploy.AllModels() too."
        )
    return None


def parameter_groups(inventory: Inventory) -> list[Group]:
    shareable = inventory.parameters - inventory.buffers
    return [group for extent, group in inventory.tensors.items() if extent in shareable]


def _bytes_of(group: Group) -> Any:
    return as_bytes(group[0].untyped_storage())


def _are_equal(ours: Any, theirs: Any) -> bool:
    # In pieces: on a GPU, each comparison takes as much memory again.
    pieces = zip(ours.split(1 << 24), theirs.split(1 << 24), strict=True)
    return all(sys.modules["torch"].equal(*pair) for pair in pieces)


def _move(group: Group, onto: Any) -> None:
    torch, storage = sys.modules["torch"], onto.untyped_storage()
    for tensor in group:
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            tensor.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def merge(groups: list[Group], offered: list[Any]) -> list[Group]:
    """Moves groups onto the offered tensors that have the same bytes, and returns the others."""
    candidates = collections.defaultdict(list)
    for storage in offered:
        candidates[storage.device, storage.numel()].append(storage)
    unmatched = []
    for group in groups:
        ours = _bytes_of(group)
        similar = candidates[ours.device, ours.numel()]
        match = next((i for i, each in enumerate(similar) if _are_equal(ours, each)), None)
        if match is None:
            unmatched.append(group)
        else:  # Each is taken once, so that equal parameters do not become tied.
            _move(group, similar.pop(match))
    return unmatched


def _offer(groups: list[Group]) -> list[Offer]:
    offers: list[Offer] = [("storage", _bytes_of(group)) for group in groups if group[0].is_cuda]
    if on_cpu := [group for group in groups if group[0].is_cpu]:
        ticket = weight_file.create([_bytes_of(group).numel() for group in on_cpu])
        file = WeightFile(ticket)
        for index, group in enumerate(on_cpu):
            file.write(index, group[0].untyped_storage().data_ptr())
            _move(group, file.tensor(index))
        offers.append(("file", ticket))
    return offers
