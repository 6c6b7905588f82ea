"""The options of `batched`, and the size by which the queue groups its calls."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from _torch_deploy_wire.tensors import is_array, is_torch

# A position or a name.
Key = int | str
# The host's core holds a fill as a double.
_LARGEST_EXACT_INTEGER = 2**53
_SIZED_ROWS = (str, list)


def as_keys(keys: Iterable[Key] | Key, option: str) -> list[Key]:
    listed = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    if not all(type(key) is str or (type(key) is int and 0 <= key < 2**31) for key in listed):
        raise ValueError(f"{option} needs names, or positions from 0, and not {keys!r}")
    return listed


@dataclass(frozen=True)
class Pad:
    """Lets calls of different lengths share a batch. A length is that of dimension 1.

    Args:
        fill: the arguments to pad, by name or position, each with the value that it is padded with.
        side: where the padding goes.
        trim: the results to cut back to each caller's length, by key or position. A result that
            is one tensor has position 0.
    """

    fill: Mapping[Any, float]
    side: Literal["right", "left"] = "right"
    trim: Iterable[Key] | Key = ()

    def __post_init__(self) -> None:
        if not isinstance(self.fill, Mapping) or not as_keys(list(self.fill), "Pad's fill"):
            raise ValueError(f"Pad's fill must map arguments to numbers, and is {self.fill!r}")
        for key, value in self.fill.items():
            is_too_long = isinstance(value, int) and abs(value) > _LARGEST_EXACT_INTEGER
            if is_too_long or not isinstance(value, numbers.Real):
                raise ValueError(
                    f"Pad's fill for {key!r} must be a float, or an int within ±2**53: {value!r}"
                )
        if self.side not in ("right", "left"):
            raise ValueError(f'Unknown side {self.side!r} for Pad. Choose "right" or "left".')
        object.__setattr__(self, "fill", dict(self.fill))
        object.__setattr__(self, "trim", tuple(as_keys(self.trim, "Pad's trim")))


def measure_call(
    likely_keys: list[Key], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[int, int]:
    """The rows and length of the first argument that holds rows, as in objects/batches.cc."""
    if len(args) + len(kwargs) > 1:
        arguments: dict[Any, Any] = dict(enumerate(args)) | kwargs
        args = (*(arguments[key] for key in likely_keys if key in arguments), *args)
    return _first_size(args) or _first_size(kwargs.values()) or (0, 0)


def _first_size(values: Iterable[Any]) -> tuple[int, int] | None:
    for value in values:
        if isinstance(value, list):
            longest = 0
            for row in value:
                if type(row) in _SIZED_ROWS and len(row) > longest:
                    longest = len(row)
            return len(value), longest
        if (is_torch(value) or is_array(value)) and not getattr(value, "is_nested", False):
            if shape := value.shape:
                return shape[0], shape[1] if len(shape) > 1 else 0
        elif isinstance(value, tuple | Mapping):
            parts = value if isinstance(value, tuple) else value.values()
            if size := _first_size(parts):
                return size
    return None
