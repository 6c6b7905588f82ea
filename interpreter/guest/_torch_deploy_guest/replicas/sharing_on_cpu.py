"""Shares a weight on the CPU by mapping the stored pages over its own, at the same addresses.

So whatever points into it stays valid, and sees the replica's writes, which are private. The
loader gives each large block of memory whole pages, so equal weights have equal pages.
"""

import functools
import mmap
import sys
import weakref
from typing import Any

from _torch_deploy_wire import storages

from _torch_deploy_guest.replicas import pages
from _torch_deploy_guest.replicas.holders import Step, Weight, change_each
from _torch_deploy_guest.replicas.mappings import count_spare_mappings
from _torch_deploy_guest.replicas.weight_store import FilePart, Search


class _Overlay:
    """Owns a weight's memory in place of its storage, so as to give malloc plain pages back."""

    # The storage that really frees the memory. None until this has taken over.
    memory: Any = None
    part: FilePart | None = None

    def __init__(self, address: int, size: int) -> None:
        self.address = address
        self.map = functools.partial(pages.libc_under_gil.mmap, address, size, pages.READ_AND_WRITE)
        # With the flags of glibc's arenas, so that the kernel joins the mappings again.
        self._anonymous = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | pages.MAP_NORESERVE
        self._anonymous |= pages.MAP_FIXED

    def __del__(self) -> None:
        if self.memory is not None:
            self.map(self._anonymous, -1, 0)


def _overlay_of(storage: Any) -> _Overlay | None:
    overlay: _Overlay | None = getattr(storage, "_torch_deploy_overlay", lambda: None)()
    return overlay if overlay and overlay.address == storages.address_of(storage) else None


def _can_be_covered(weight: Weight) -> bool:
    """Other memory is a file's, which is shared already, or is tied to its owner or to a device."""
    storage, cuda = weight.storage, sys.modules["torch"].cuda
    if storages.address_of(storage) % mmap.PAGESIZE or storage.nbytes() < mmap.PAGESIZE:
        return False
    is_ours = storages.is_from_allocator(storage) or _overlay_of(storage) is not None
    return is_ours and not (cuda.is_initialized() and weight.tensors[0].is_pinned())


def share_on_cpu(weights: list[Weight], search: Search) -> None:
    largest_first = sorted(
        filter(_can_be_covered, weights), key=lambda each: -each.storage.nbytes()
    )
    # Each one splits a mapping into three.
    affordable = largest_first[: max(count_spare_mappings() // 2, 0)]
    change_each(affordable, functools.partial(_cover, search))


def _cover(search: Search, weight: Weight) -> bool:
    storage = weight.storage
    address = storages.address_of(storage)
    in_pages = min(storage.nbytes() + mmap.PAGESIZE - 1, pages.size_of_block(address))
    size = min(storage.nbytes(), in_pages // mmap.PAGESIZE * mmap.PAGESIZE)
    overlay = _overlay_of(storage)
    spare, steps = None, list[Step]()
    if not overlay:
        overlay = _Overlay(address, size)
        spare = _storage_owned_by(overlay, storage)
        steps = storages.steps_to_exchange(storage, spare)
        steps.append(functools.partial(setattr, overlay, "memory", spare))
    if not (found := search.find_on_cpu(address, size)):
        return True  # Another thread is writing to it.
    part, stored = found
    weight.change(
        [
            functools.partial(pages.libc_under_gil.memcmp, address, stored.address, size),
            *steps,
            functools.partial(setattr, storage, "_torch_deploy_overlay", weakref.ref(overlay)),
            functools.partial(setattr, overlay, "part", part),
            functools.partial(
                overlay.map, pages.MAP_FIXED | mmap.MAP_PRIVATE, part.descriptor, part.offset
            ),
        ]
    )
    if overlay.part is not part:
        search.put_back()
        return False
    # Reading each page now spares the first request their faults.
    bytes(memoryview(pages.buffer_at(address, size, overlay))[:: mmap.PAGESIZE])
    return True


def _storage_owned_by(overlay: _Overlay, like: Any) -> Any:
    torch = sys.modules["torch"]
    buffer = pages.buffer_at(overlay.address, like.nbytes(), overlay)
    storage = torch.frombuffer(buffer, dtype=torch.uint8).untyped_storage()
    storages.set_allocator(storage, storages.stock_allocator(like.device))
    storages.fields_of(storage).is_resizable = like.resizable()
    return storage
