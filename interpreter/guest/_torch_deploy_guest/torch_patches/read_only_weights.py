"""Makes a parameter's in-place methods refuse a protected storage, also through `.data`.

Importing this changes torch, in this interpreter. Other tensors' methods stay as quick as they are.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

_MARK = "_torch_deploy_protected_as"
_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
# They change the tensor, and not its elements.
_HARMLESS = {"requires_grad_", "detach_", "set_", "share_memory_"}
_stock_data = torch._C.TensorBase.data


class _Data(torch.Tensor):
    """The `.data` of a protected tensor. What is computed from it is a plain tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def detach(self) -> Any:
        return torch.Tensor._make_subclass(_Data, self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return torch.Tensor.detach(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.clone()


def protect(tensor: Any, name: str) -> None:
    setattr(tensor.untyped_storage(), _MARK, name)


def protected_name(storage: Any) -> str | None:
    return getattr(storage, _MARK, None)


def write_counter_of(tensor: Any) -> Any:
    """An empty tensor whose `_version` is that of `tensor`."""
    with torch.inference_mode(False):
        counter = tensor.detach()
        _stock_data.__set__(counter, tensor.new_empty(0))
    return counter


def _name_if_protected(tensor: Any) -> str | None:
    with torch._C.DisableTorchFunction():
        is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        if not (is_plain and torch._C._has_storage(tensor)):
            return None
        return protected_name(torch._C.TensorBase.untyped_storage(tensor))


def _refusing(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def write(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and (name := _name_if_protected(self)):
            raise RuntimeError(
                f"Cannot write to {name}, which all the replicas share on the GPU. Change it in the"
                " factory and reload, or assign a new tensor to it."
            )
        return method(self, *args, **kwargs)

    return write


def _data(tensor: Any) -> Any:
    """torch's own would not count the writes to it."""
    if torch.compiler.is_compiling() or not _name_if_protected(tensor):
        return _stock_data.__get__(tensor)
    return torch.Tensor._make_subclass(_Data, tensor)


def _install() -> None:
    names = {name for name in dir(torch.Tensor) if name.endswith("_") and name[0] != "_"}
    names |= {f"__i{operator}__" for operator in _OPERATORS.split()} | {"__setitem__"}
    for name in names - _HARMLESS:
        for kind in (torch.nn.Parameter, _Data):
            setattr(kind, name, _refusing(getattr(torch.Tensor, name)))
    torch.Tensor.data = property(_data, _stock_data.__set__)


_install()
