"""The options of `batched`."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

# A position or a name.
Key = int | str
# The host's core holds a fill as a double.
_LARGEST_EXACT_INTEGER = 2**53


def as_keys(keys: Iterable[Key] | Key, option: str) -> list[Key]:
    listed = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    if not all(type(key) is str or (type(key) is int and 0 <= key < 2**31) for key in listed):
        raise ValueError(f"{option} needs names, or positions from 0, and not {keys!r}")
    return listed


@dataclass(frozen=True)
class Pad:
    """Lets calls of different lengths share a batch, by padding dimension 1 of their tensors.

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


def check_options(
    max_rows: int | None, batch_args: Iterable[Key] | Key | None, pad: Pad | None
) -> list[Key]:
    """Returns `batch_args` as a list."""
    keys = [] if batch_args is None else as_keys(batch_args, "batch_args")
    if batch_args is not None and not keys:
        raise ValueError("batch_args must name an argument, or be None")
    if max_rows is not None and not (isinstance(max_rows, int) and 0 < max_rows < 2**63):
        raise ValueError(f"max_rows must be a whole number from 1 up, or None: {max_rows!r}")
    if not isinstance(pad, Pad | None):
        raise TypeError(f"pad must be a torch_deploy.Pad, and not a {type(pad).__name__}")
    return keys
