"""Pads calls to one length."""

import contextvars
import functools
import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from _torch_deploy_wire.tensors import is_torch

from _torch_deploy_guest.calls import rows
from _torch_deploy_guest.calls.parameters import Key, Parameters


class UnpaddableError(Exception):
    """Pad's fill does not fit this call. It can still run as it is."""


class Pad(NamedTuple):
    # By name, where the function has one for the position.
    fill: dict[Key, float]
    is_left: bool
    trim: list[Key]

    def positions(self, length: int, padded_length: int) -> slice:
        """Where a call's own values lie."""
        return slice(padded_length - length, None) if self.is_left else slice(length)

    def length_of(self, arguments: dict[Key, Any], parameters: Parameters) -> int:
        named = {parameters.name_of(key): value for key, value in arguments.items()}
        lengths = {n for key in self.fill for n in self._lengths_in(key, named.get(key))}
        if len(lengths) > 1:
            raise UnpaddableError("the arguments in Pad's fill differ in length within a call")
        return lengths.pop()

    def _lengths_in(self, key: Key, argument: Any) -> Iterator[int]:
        if argument is None:
            raise UnpaddableError(f"a call lacks {key!r}, which is in Pad's fill")
        for leaf in rows.holders(argument) or [argument]:
            if not rows.is_grid(leaf) or leaf.ndim < 2:
                found = (
                    f"has the shape {tuple(leaf.shape)}" if rows.is_grid(leaf) else "is no tensor"
                )
                raise ValueError(
                    f"Pad's fill names {key!r}, which {found}. It pads dimension 1 of tensors and"
                    " arrays."
                )
            if not _can_hold(leaf.dtype, self.fill[key]):
                raise ValueError(
                    f"Pad's fill for {key!r} is {self.fill[key]:g}, which {leaf.dtype} cannot hold."
                )
            yield leaf.shape[1]

    def concatenate(self, key: Key, length: int, column: tuple[Any, ...]) -> Any:
        shape = (sum(map(len, column)), length, *column[0].shape[2:])
        joined, end = _filled(column[0], self.fill[key], shape), 0
        for each in column:
            start, end = end, end + len(each)
            joined[start:end, self.positions(each.shape[1], length)] = each
        return joined


class Rounding(NamedTuple):
    """What lets modules under cuda_graphs round their arguments up to a bucket."""

    pad: Pad
    # Of a full batch.
    rows: int
    is_warm_up: bool = False


# Set while a batched function with a Pad runs.
rounding: contextvars.ContextVar[Rounding | None] = contextvars.ContextVar("rounding", default=None)


@functools.lru_cache
def _can_hold(dtype: Any, fill: float) -> bool:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    library: Any = torch if isinstance(dtype, getattr(torch, "dtype", ())) else numpy
    if str(dtype).endswith("bool"):
        return fill in (0, 1)
    try:
        return not float(library.finfo(dtype).max) < abs(fill) < math.inf
    except (TypeError, ValueError):  # It is no float.
        pass
    try:
        return fill.is_integer() and library.iinfo(dtype).min <= fill <= library.iinfo(dtype).max
    except (TypeError, ValueError):
        return False


def _filled(like: Any, fill: float, shape: tuple[int, ...]) -> Any:
    if is_torch(like):
        return like.new_full(shape, fill)
    return sys.modules["numpy"].full(shape, fill, like.dtype)
