"""Refuses a change to a model that would reach only the one replica that happens to be free."""

import sys
import types
from typing import Any

# Beside those whose names end in "_" or begin with "register_".
_OF_TORCH = """train eval load_state_dict to to_empty cpu cuda half float double bfloat16 type apply
    zero_grad add_module set_submodule compile share_memory __setattr__ __delattr__"""
_OF_HUGGING_FACE = """add_adapter load_adapter set_adapter delete_adapter enable_adapters
    disable_adapters merge_adapter unmerge_adapter merge_and_unload resize_token_embeddings"""
_MODULE_MUTATORS = frozenset((_OF_TORCH + " " + _OF_HUGGING_FACE).split())


def refuse_mutator(function: Any) -> None:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(function, types.MethodType | types.BuiltinMethodType):
        return
    owner, name = function.__self__, getattr(function, "__name__", "")
    is_in_place = name.endswith("_") and not name.endswith("__")
    if isinstance(owner, torch.nn.Module):
        mutates = is_in_place or name in _MODULE_MUTATORS or name.startswith("register_")
    else:
        mutates = isinstance(owner, torch.Tensor) and (is_in_place or name == "__setitem__")
    if mutates:
        raise TypeError(
            f"{name}() would change one replica, and leave the others as they are. Use call_all to"
            " change them all, or a lease to change one."
        )
