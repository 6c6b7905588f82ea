"""Tells values apart that a function could tell apart, as == does not: 1 and True, 0.0 and -0.0."""

import io
import pickle
from types import FunctionType
from typing import Any

from _torch_deploy_wire.tensors import is_plain, is_torch

_EXACT = {type(None), bool, int, str, bytes}


class _Pickler(pickle.Pickler):
    kept: list[Any]

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) or any(value is each for each in self.kept):
            return str(id(value))
        if is_torch(value) and is_plain(value):  # Its own pickle holds an address.
            import torch

            elements = value.cpu().contiguous().flatten().clone().view(torch.uint8).numpy()
            return repr((value.dtype, value.device, value.shape, value.stride(), bytes(elements)))
        return None


def fingerprint(value: Any, kept: list[Any]) -> Any:
    """Hashable. The objects in `kept` live in this interpreter, and equal only themselves."""
    if type(value) in _EXACT:
        return type(value), value
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.kept = kept
    try:
        pickler.dump(value)
    except Exception:
        return id(value)
    return file.getvalue()
