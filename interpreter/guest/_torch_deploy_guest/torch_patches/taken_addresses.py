"""Notes the storages on a GPU whose address a program has asked for, and so may have kept."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

# These compare addresses, or pass one to a kernel, and keep none for later use.
_FORGETFUL_PACKAGES = {
    *("torch", "triton", "transformers", "accelerate", "safetensors", "huggingface_hub"),
    "_torch_deploy_guest",
}
_taken = weakref.WeakSet[Any]()


def has_been_taken(storage: Any) -> bool:
    return storage in _taken


def _may_keep_it() -> bool:
    caller = sys._getframe(1).f_back
    while caller and caller.f_globals.get("__name__") == "torch.storage":  # TypedStorage's wrapper
        caller = caller.f_back
    return (
        not caller
        or caller.f_code.co_name == "__cuda_array_interface__"
        or caller.f_globals.get("__name__", "").partition(".")[0] not in _FORGETFUL_PACKAGES
    )


def note_taken_addresses(torch: Any) -> None:
    of_tensor: Callable[[Any], int] = torch.Tensor.data_ptr
    of_storage: Callable[[Any], int] = torch.UntypedStorage.data_ptr

    @functools.wraps(of_tensor)
    def tensor_data_ptr(self: Any) -> int:
        if _may_keep_it():
            with torch._C.DisableTorchFunction():
                if torch._C._has_storage(self):
                    _taken.add(torch._C.TensorBase.untyped_storage(self))
        return of_tensor(self)

    @functools.wraps(of_storage)
    def storage_data_ptr(self: Any) -> int:
        if _may_keep_it():
            _taken.add(self)
        return of_storage(self)

    torch.Tensor.data_ptr, torch.UntypedStorage.data_ptr = tensor_data_ptr, storage_data_ptr
