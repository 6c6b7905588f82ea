"""Knows the methods that change a model, which must reach every replica or none."""

import sys
import types
from typing import Any

# Beside those whose names end in "_" or begin with "register_".
_OF_TORCH = """train eval load_state_dict to to_empty cpu cuda half float double bfloat16 type apply
    zero_grad add_module set_submodule compile share_memory __setattr__ __delattr__"""
_OF_HUGGING_FACE = """add_adapter load_adapter set_adapter delete_adapter enable_adapters
    disable_adapters merge_adapter unmerge_adapter merge_and_unload resize_token_embeddings"""
_MODULE_MUTATORS = frozenset((_OF_TORCH + " " + _OF_HUGGING_FACE).split())


def is_mutator(function: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(function, types.MethodType | types.BuiltinMethodType):
        return False
    owner, name = function.__self__, getattr(function, "__name__", "")
    is_in_place = name.endswith("_") and not name.endswith("__")
    if isinstance(owner, torch.nn.Module):
        return is_in_place or name in _MODULE_MUTATORS or name.startswith("register_")
    return isinstance(owner, torch.Tensor) and (is_in_place or name == "__setitem__")
