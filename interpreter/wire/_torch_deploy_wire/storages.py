"""What torch's storages need in order to change hands, and Python has no way to ask for.

A storage that comes through DLPack cannot grow, and one that goes through it can be resized or
moved from under its reader. Both are mended by writing to the c10::StorageImpl.
"""

import ctypes
import functools
import operator
import sys
from collections.abc import Callable
from typing import Any


class _StorageImpl(ctypes.Structure):
    _fields_ = (
        ("counts", ctypes.c_void_p * 2),
        ("data", ctypes.c_void_p),
        # A deleter and its argument, in the order of the C++ library.
        ("owner_1", ctypes.c_void_p),
        ("owner_2", ctypes.c_void_p),
        ("device", ctypes.c_int64),
        ("size", ctypes.c_int64),
        ("is_size_symbolic", ctypes.c_bool),
        ("is_resizable", ctypes.c_bool),
        # The first that is set is the allocator. Which one that is depends on torch's version.
        ("pointers", ctypes.c_void_p * 2),
    )


def fields_of(storage: Any) -> _StorageImpl:
    return _StorageImpl.from_address(storage._cdata)


def unowned(torch: Any, storage: Any) -> Any:
    """A storage of the same memory, which neither keeps it nor frees it."""
    make = torch._C._construct_storage_from_data_pointer
    return make(storage.data_ptr(), storage.device, storage.nbytes())


@functools.cache
def _allocator_place(torch: Any) -> int:
    """Also checks that this torch lays a storage out as _StorageImpl says."""
    own = torch.UntypedStorage(3, device="cpu")
    foreign = unowned(torch, own)
    ours, theirs = fields_of(own), fields_of(foreign)
    place = 0 if ours.pointers[0] else 1
    found = (ours.data, ours.size, ours.is_resizable, theirs.is_resizable, theirs.pointers[place])
    if found != (own.data_ptr(), 3, True, False, None) or not ours.pointers[place]:
        raise RuntimeError(
            f"torch_deploy does not support the storage layout of torch {torch.__version__}. Use a"
            " newer rules_pytorch, or an older torch."
        )
    return place


@functools.cache
def _allocator(torch: Any, device: Any) -> tuple[int, int]:
    place, empty = _allocator_place(torch), torch.UntypedStorage(0, device=device)
    return place, fields_of(empty).pointers[place]


def address_of(storage: Any) -> int:
    """Unlike data_ptr(), this does not count as a write, for which torch may copy the memory."""
    return fields_of(storage).data or 0


class Addresses:
    """Keeps storages alive, and tells whether any has moved to other memory since."""

    def __init__(self, kept: list[Any]) -> None:
        self.storages = kept
        self._fields = list(map(fields_of, kept))
        self._addresses = self._read()

    def _read(self) -> list[int]:
        return list(map(operator.attrgetter("data"), self._fields))

    def have_changed(self) -> bool:
        return self._read() != self._addresses


def stock_allocator(device: Any) -> int:
    return _allocator(sys.modules["torch"], device)[1]


def set_allocator(storage: Any, allocator: int) -> None:
    fields_of(storage).pointers[_allocator_place(sys.modules["torch"])] = allocator


def _owners_but_address(storage: Any) -> set[int]:
    fields = fields_of(storage)
    return {fields.owner_1, fields.owner_2} - {fields.data}


@functools.cache
def _stock_deleter(torch: Any, device: Any) -> set[int]:
    _allocator_place(torch)
    return _owners_but_address(torch.UntypedStorage(1, device=device))


def is_from_allocator(storage: Any) -> bool:
    """Whether its memory is torch's own, and not an array's, a file's or another process's."""
    return _owners_but_address(storage) == _stock_deleter(sys.modules["torch"], storage.device)


def steps_to_exchange(first: Any, second: Any) -> list[Callable[[], Any]]:
    """C functions that swap the memory of two storages, and so of all the tensors on them.

    They keep the GIL. The first one returns a true value if `first` has changed since this call.
    """
    start = _StorageImpl.data.offset
    size = _StorageImpl.pointers.offset + 8 * (_allocator_place(sys.modules["torch"]) + 1) - start
    ours, theirs = (
        memoryview((ctypes.c_char * size).from_address(each._cdata + start)).cast("B")
        for each in (first, second)
    )
    return [
        functools.partial(ours.__ne__, bytes(ours)),
        functools.partial(ours.__setitem__, slice(None), bytes(theirs)),
        functools.partial(theirs.__setitem__, slice(None), bytes(ours)),
    ]


def make_resizable(tensor: Any) -> None:
    """For memory that has been given to us. Growing it copies it, and lets go of the old."""
    place, allocator = _allocator(sys.modules["torch"], tensor.device)
    fields = fields_of(tensor.untyped_storage())
    fields.pointers[place], fields.is_resizable = allocator, True


def lasting_storage(tensor: Any) -> Any:
    """A storage of the tensor's memory, which stays good whatever is done to the tensor's own."""
    torch, storage = sys.modules["torch"], tensor.untyped_storage()
    _allocator_place(torch)
    if not tensor.is_cpu or storage.is_shared() or tensor.is_pinned() or not storage.nbytes():
        # Their allocators must find their own deleter in it, so it can only be kept from growing.
        fields_of(storage).is_resizable = False
        return storage
    keeper = getattr(storage, "_torch_deploy_keeper", None)
    if keeper is None or keeper.data_ptr() != storage.data_ptr():
        keeper = storage._torch_deploy_keeper = unowned(torch, storage)
        # The keeper takes the memory over, and the storage takes a slice's hold on the keeper.
        whole_slice = keeper[:]
        a, b, c = fields_of(keeper), fields_of(storage), fields_of(whole_slice)
        owners = b.owner_1, b.owner_2, c.owner_1, c.owner_2, a.owner_1, a.owner_2
        a.owner_1, a.owner_2, b.owner_1, b.owner_2, c.owner_1, c.owner_2 = owners
    return keeper


def _count_holders(tensor: Any) -> int:
    storage = tensor.untyped_storage()
    tensors: int = sys.modules["torch"]._C._storage_Use_Count(storage._cdata)
    return tensors + sys.getrefcount(storage)


@functools.cache
def _count_for_a_lone_tensor(torch: Any) -> int:
    return _count_holders(torch.empty(1, device="cpu"))


def are_only_holders(views: list[Any]) -> bool:
    """Whether nothing but these tensors, which have one storage, can reach their memory."""
    if _count_holders(views[0]) != _count_for_a_lone_tensor(sys.modules["torch"]) + len(views) - 1:
        return False
    # An array's memory, or a file's, cannot be resized. What has been lent has attributes.
    storage = views[0].untyped_storage()
    return (
        storage.resizable() and not vars(storage) and not (views[0].is_cpu and storage.is_shared())
    )


def as_bytes(storage: Any) -> Any:
    torch = sys.modules["torch"]
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def view_of(storage: Any, dtype: Any, offset: int, shape: Any, strides: Any) -> Any:
    empty = sys.modules["torch"].empty(0, dtype=dtype, device=storage.device)
    return empty.set_(storage, offset, shape, strides)
