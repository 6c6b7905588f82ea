"""Makes a storage read memory that it does not own, and copy that when it is first written to.

torch does the copying, for any operator that asks for a writable address, and for data_ptr().
"""

import ctypes
import functools
import sys
from typing import Any

from _torch_deploy_wire import storages

from _torch_deploy_guest.devices.chosen import device
from _torch_deploy_guest.replicas.holders import Step
from _torch_deploy_guest.torch_patches import graph_capture

# Where c10's COWDeleterContext counts its storages: after a mutex and a unique_ptr.
_COUNT_OFFSET = 72


@functools.cache
def _template(torch: Any) -> Any:
    """A tensor whose lazy clones are never the last, as torch counts them.

    The last would write in place. And two threads that copy one storage at once both count it off.
    """
    template = torch.zeros(1, dtype=torch.uint8, device="cpu")
    clone = torch._lazy_clone(template)
    fields = storages.fields_of(clone.untyped_storage())
    owners = fields.owner_1, fields.owner_2
    counts = [ctypes.c_int64.from_address(owner + _COUNT_OFFSET) for owner in owners]
    if not (found := [count for count in counts if count.value == 2]):
        raise RuntimeError(
            "torch_deploy does not support the copy-on-write storage of torch"
            f" {torch.__version__}. Use a newer rules_pytorch, or an older torch."
        )
    found[0].value = 1 << 62
    return template


def steps_to_read(storage: Any, memory: Any = None) -> tuple[list[Step], Any]:
    """For Weight.change: `storage` then reads `memory`, which is a storage, or else its own memory.

    Also returns a storage that will then own what `storage` owns now.
    """
    torch = sys.modules["torch"]
    spare = torch._lazy_clone(_template(torch)).untyped_storage()
    new, old = storages.fields_of(spare), storages.fields_of(storage)
    new.data = storages.address_of(storage if memory is None else memory)
    new.device, new.size, new.is_resizable = old.device, old.size, old.is_resizable
    storages.set_allocator(spare, device.copying_allocator(storages.stock_allocator(spare.device)))
    keep = functools.partial(
        setattr, storage, "_torch_deploy_reads", spare if memory is None else memory
    )
    graph_capture.shared_storages.add(storage)
    return [*storages.steps_to_exchange(storage, spare), keep], spare


def is_copy_on_write(storage: Any) -> bool:
    """Whether it has been through steps_to_read, and not been written to since."""
    memory = getattr(storage, "_torch_deploy_reads", None)
    return memory is not None and storages.address_of(memory) == storages.address_of(storage)
