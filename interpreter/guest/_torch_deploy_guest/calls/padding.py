"""Pads calls to one length, and finds the results that must be cut back."""

import contextvars
import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from _torch_deploy_wire.tensors import is_array, is_torch

from _torch_deploy_guest.calls import rows
from _torch_deploy_guest.calls.parameters import Key, Parameters


class UnpaddableError(Exception):
    """Padding could change this call's answer. It can still run as it is."""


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
        lengths = {n for key in self.fill for n in self._lengths_in(key, named.pop(key, None))}
        if len(lengths) > 1:
            raise UnpaddableError("the arguments in Pad's fill differ in length within a call")
        # These are the names that transformers gives them.
        for name in ("attention_mask", "position_ids")[: 1 + self.is_left]:
            if name in parameters.names and name not in self.fill:
                raise UnpaddableError(f"the function takes {name}, which is not in Pad's fill")
        (length,) = lengths
        for key, value in named.items():
            if any(_widths(leaf[0])[:1] == [length] for leaf in rows.holders(value) if len(leaf)):
                raise UnpaddableError(f"{key!r} is as long as the arguments in Pad's fill")
        return length

    def _lengths_in(self, key: Key, argument: Any) -> Iterator[int]:
        if argument is None:
            raise UnpaddableError(f"a call lacks {key!r}, which is in Pad's fill")
        for leaf in rows.holders(argument) or [argument]:
            if not _is_grid(leaf) or leaf.ndim < 2:
                found = f"has the shape {tuple(leaf.shape)}" if _is_grid(leaf) else "is no tensor"
                raise ValueError(
                    f"Pad's fill names {key!r}, which {found}. It pads dimension 1 of tensors and"
                    " arrays."
                )
            if not _can_hold(leaf.dtype, self.fill[key]):
                raise ValueError(
                    f"Pad's fill for {key!r} is {self.fill[key]:g}, which {leaf.dtype} cannot hold."
                )
            yield leaf.shape[1]

    def concatenate(self, key: Key, column: tuple[Any, ...]) -> Any:
        length = max(each.shape[1] for each in column)
        shape = (sum(map(len, column)), length, *column[0].shape[2:])
        joined, end = filled(column[0], self.fill[key], shape), 0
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


def _is_grid(value: Any) -> bool:
    return is_torch(value) or is_array(value)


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


def filled(like: Any, fill: float, shape: tuple[int, ...]) -> Any:
    if is_torch(like):
        return like.new_full(shape, fill)
    return sys.modules["numpy"].full(shape, fill, like.dtype)


def _widths(row: Any) -> list[int]:
    """The sizes of all the dimensions in one row."""
    if _is_grid(row):
        return list(row.shape)
    if isinstance(row, list):
        return [len(row), *(_widths(row[0]) if row else ())]
    return [width for _, part in rows.parts_of(row) or () for width in _widths(part)]


def _outputs(value: Any, total: int, place: str = "result") -> Iterator[tuple[str, Any]]:
    """The tensors, arrays and lists in a result that hold its rows, each with its place."""
    parts = _parts(value, total)
    if parts is None and rows.could_hold_rows(value) and len(value) == total:
        yield place, value
    for key, part in parts or ():
        yield from _outputs(part, total, f"{place}[{key!r}]")


def _parts(value: Any, total: int) -> list[tuple[Any, Any]] | None:
    if type(value) is list and len(value) != total and rows.are_outputs(value, total):
        return list(enumerate(value))
    return rows.parts_of(value)


def find_trimmed(pad: Pad, result: Any, total: int, length: int) -> set[int]:
    """The ids of the outputs that `trim` names."""
    trimmed, names = set(), getattr(result, "_fields", ())
    for position, (key, part) in enumerate(_parts(result, total) or [(0, result)]):
        if not {position, key, *names[position : position + 1]}.isdisjoint(pad.trim):
            for _, output in _outputs(part, total):
                if type(output) is list and _is_grid(output[0]) and rows.are_outputs(output, total):
                    continue  # The Splitter refuses it, as it could be rows or outputs.
                each_row = output if isinstance(output, list) else output[:1]
                if not all(rows.could_hold_rows(row) and len(row) == length for row in each_row):
                    raise rows.UnsplittableError(
                        f"Pad's trim names the result {key!r}, but its dimension 1 does not have"
                        " the length of the padded arguments."
                    )
                trimmed.add(id(output))
    return trimmed


def refuse_padding_in(
    result: Any, total: int, trimmed: set[int], length: int, row: int, probe: Callable[[], Any]
) -> None:
    """Raises if that row, which was padded to `length`, would reach its caller with its padding.

    A dimension may have that size by chance. So `probe` gives the result for one shorter row.
    """
    suspects = [
        (place, dimension)
        for place, output in _outputs(result, total)
        for dimension, width in enumerate(_widths(output[row]))
        if width == length and (dimension or id(output) not in trimmed)
    ]
    try:
        shorter = dict(_outputs(probe(), 1)) if suspects else {}
    except Exception:
        shorter = {}
    for place, dimension in suspects:
        if place not in shorter or _widths(shorter[place][0])[dimension:][:1] != [length]:
            raise rows.UnsplittableError(
                f"The batched function's {place} is as long as the padded arguments in its"
                f" dimension {dimension + 1}, so it would hold padding. Pad's trim names the"
                " results to cut back, and cuts only dimension 1."
            )
