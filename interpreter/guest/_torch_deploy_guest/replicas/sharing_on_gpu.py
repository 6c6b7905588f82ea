"""Shares a weight on a GPU by having its storage read the stored weight until it is written to.

Every tensor on that storage follows. But the address changes, so a weight whose address somebody
may have kept is left alone.
"""

import sys
from typing import Any

from _torch_deploy_wire import storages

from _torch_deploy_guest.replicas.copy_on_write import is_copy_on_write, steps_to_read
from _torch_deploy_guest.replicas.holders import Census, Weight, change_each
from _torch_deploy_guest.replicas.weight_store import Search
from _torch_deploy_guest.torch_patches import graph_capture, taken_addresses


def share_on_gpu(candidates: list[Any], search: Search) -> list[Any]:
    """Takes storages. Returns those that it has left alone because something else holds them."""
    if not (candidates := list(filter(storages.is_from_allocator, candidates))):
        return []
    census, own_memory = Census(), dict[Weight, Any]()

    def is_free_to_move(weight: Weight) -> bool:
        return not (
            weight.has_unknown_holder(census.by_torch) or _has_known_address(weight.storage)
        )

    def protect(weight: Weight) -> bool:
        """From here on nothing writes to its memory, so that can be compared and offered."""
        if is_free_to_move(weight):
            steps, memory = steps_to_read(weight.storage)
            if weight.change(steps):
                own_memory[weight] = memory
        return weight in own_memory

    def move(weight: Weight) -> bool:
        steps, _ = steps_to_read(weight.storage, stored[weight].untyped_storage())
        # One that has been written to meanwhile has its own copy by now.
        is_written = not is_copy_on_write(weight.storage)
        return is_written or (is_free_to_move(weight) and weight.change(steps))

    left = change_each(list(map(census.weight_on, candidates)), protect)
    _wait_for_gpus(candidates)
    stored = {weight: search.find_on_gpu(memory) for weight, memory in own_memory.items()}
    change_each(list(stored), move)
    _wait_for_gpus(candidates)  # Kernels of any stream may still read what is about to be freed.
    return [weight.storage for weight in left]


def _has_known_address(storage: Any) -> bool:
    return taken_addresses.has_been_taken(storage) or graph_capture.is_used_by_a_graph(storage)


def _wait_for_gpus(used: list[Any]) -> None:
    for gpu in {storage.device for storage in used}:
        sys.modules["torch"].cuda.synchronize(gpu)
