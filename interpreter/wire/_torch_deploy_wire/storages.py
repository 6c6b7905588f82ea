"""What torch's storages need in order to change hands, and Python has no way to ask for.

A storage that comes through DLPack cannot grow, and one that goes through it can be resized or
moved from under its reader. Both are mended by writing to the c10::StorageImpl.
"""

import ctypes
import functools
import sys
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


def _fields_of(storage: Any) -> _StorageImpl:
    return _StorageImpl.from_address(storage._cdata)


def _unowned(torch: Any, storage: Any) -> Any:
    make = torch._C._construct_storage_from_data_pointer
    return make(storage.data_ptr(), storage.device, storage.nbytes())


@functools.cache
def _allocator_place(torch: Any) -> int:
    """Also checks that this torch lays a storage out as _StorageImpl says."""
    own = torch.UntypedStorage(3, device="cpu")
    foreign = _unowned(torch, own)
    ours, theirs = _fields_of(own), _fields_of(foreign)
    place = 0 if ours.pointers[0] else 1
    found = (ours.data, ours.size, ours.is_resizable, theirs.is_resizable, theirs.pointers[place])
    if found != (own.data_ptr(), 3, True, False, None) or not ours.pointers[place]:
        raise RuntimeError(
            f"torch_deploy does not know the storages of torch {torch.__version__}. Use a newer"
            " rules_pytorch, or an older torch."
        )
    return place


@functools.cache
def _allocator(torch: Any, device: Any) -> tuple[int, int]:
    place, empty = _allocator_place(torch), torch.UntypedStorage(0, device=device)
    return place, _fields_of(empty).pointers[place]


def make_resizable(tensor: Any) -> None:
    """For memory that has been given to us. Growing it copies it, and lets go of the old."""
    place, allocator = _allocator(sys.modules["torch"], tensor.device)
    fields = _fields_of(tensor.untyped_storage())
    fields.pointers[place], fields.is_resizable = allocator, True


def lasting_storage(tensor: Any) -> Any:
    """A storage of the tensor's memory, which stays good whatever is done to the tensor's own."""
    torch, storage = sys.modules["torch"], tensor.untyped_storage()
    _allocator_place(torch)
    if not tensor.is_cpu or storage.is_shared() or tensor.is_pinned() or not storage.nbytes():
        # Their allocators must find their own deleter in it, so it can only be kept from growing.
        _fields_of(storage).is_resizable = False
        return storage
    keeper = getattr(storage, "_torch_deploy_keeper", None)
    if keeper is None or keeper.data_ptr() != storage.data_ptr():
        keeper = storage._torch_deploy_keeper = _unowned(torch, storage)
        # The keeper takes the memory over, and the storage takes a slice's hold on the keeper.
        whole_slice = keeper[:]
        a, b, c = _fields_of(keeper), _fields_of(storage), _fields_of(whole_slice)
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
