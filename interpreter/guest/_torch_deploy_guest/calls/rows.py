"""Joins the rows of several values into one, and splits one value's rows again.

Rows lie in tensors and arrays, along their first dimension, and in lists. Those may lie in tuples,
mappings and dataclasses.
"""

import copy
import dataclasses
import itertools
import sys
from collections.abc import Callable, Container, Iterator, Mapping, MutableMapping
from typing import Any

from _torch_deploy_wire.tensors import is_array, is_torch

# The general tests for a container take a microsecond, several times for each call.
_COMMON_LEAVES = {list, str, bytes, int, float, type(None)}


class UnsplittableError(ValueError):
    """Its text describes the function, so every caller of the batch may see it."""


def could_hold_rows(value: Any) -> bool:
    return isinstance(value, list) or ((is_torch(value) or is_array(value)) and value.ndim > 0)


def can_join(value: Any) -> bool:
    """Whether joining and slicing keep all that there is to it."""
    if not is_torch(value):
        return type(value) in (list, getattr(sys.modules.get("numpy"), "ndarray", None))
    is_dense = value.layout is sys.modules["torch"].strided and not value.is_nested
    return is_dense and not vars(value)


class _Attribute(str):
    """The key of what a mapping or dataclass has beside its items, as a tokenizer's output does."""


def parts_of(value: Any) -> list[tuple[Any, Any]] | None:
    """A container's keys and parts, or None if it is no container."""
    if type(value) in _COMMON_LEAVES:
        return None
    if isinstance(value, tuple):
        return list(enumerate(value))
    if isinstance(value, Mapping):
        items = dict(value.items())
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        return None
    attributes = [
        (_Attribute(name), part)
        for name, part in getattr(value, "__dict__", {}).items()
        if name not in items and not _is_store(part, items)
    ]
    return [*items.items(), *attributes]


def _is_store(attribute: Any, items: Mapping[Any, Any]) -> bool:
    """Whether a mapping keeps its items there."""
    return isinstance(attribute, dict) and attribute.keys() == items.keys()


def _rebuilt(original: Any, parts: list[tuple[Any, Any]]) -> Any:
    """A container of the original's type."""
    if isinstance(original, tuple):
        items = [part for _, part in parts]
        return original._make(items) if hasattr(original, "_make") else type(original)(items)
    rebuilt, is_mapping = copy.copy(original), isinstance(original, Mapping)
    stores = [rebuilt] if isinstance(original, MutableMapping) else []
    for name, attribute in getattr(original, "__dict__", {}).items() if is_mapping else ():
        if _is_store(attribute, original):
            stores.append(copy.copy(attribute))
            vars(rebuilt)[name] = stores[-1]
    if is_mapping and not stores:
        raise UnsplittableError(f"A batch cannot rebuild a {type(original).__name__}. Use a dict.")
    for key, part in parts:
        if is_mapping and type(key) is not _Attribute:
            stores[-1][key] = part
        else:
            object.__setattr__(rebuilt, str(key), part)
    return rebuilt


def leaves(value: Any) -> Iterator[Any]:
    if (parts := parts_of(value)) is None:
        yield value
    for _, part in parts or ():
        yield from leaves(part)


def holders(value: Any) -> list[Any]:
    return [leaf for leaf in leaves(value) if could_hold_rows(leaf)]


def replace_leaves(value: Any, replace: Callable[[Any], Any]) -> Any:
    """In the order of leaves(). A container in which nothing changes stays the same object."""
    if (parts := parts_of(value)) is None:
        return replace(value)
    replaced = [(key, replace_leaves(part, replace)) for key, part in parts]
    is_same = all(new is old for (_, new), (_, old) in zip(replaced, parts, strict=True))
    return value if is_same else _rebuilt(value, replaced)


def copied(value: Any) -> Any:
    """With its own memory for all that could hold rows."""
    if isinstance(value, list):
        return list(map(copied, value))
    if is_torch(value) or is_array(value):
        return value.clone() if is_torch(value) else value.copy()
    return value if parts_of(value) is None else replace_leaves(value, copied)


def _concatenate(column: tuple[Any, ...]) -> Any:
    first = column[0]
    if isinstance(first, list):
        return list(itertools.chain.from_iterable(column))
    if is_torch(first):
        return sys.modules["torch"].cat(column)
    return sys.modules["numpy"].concatenate(column, dtype=first.dtype)


def join(values: list[Any], concatenate: Callable[[tuple[Any, ...]], Any] = _concatenate) -> Any:
    """The values differ only in what `concatenate` evens out."""
    columns = zip(*map(leaves, values), strict=True)
    joined = (concatenate(each) if could_hold_rows(each[0]) else each[0] for each in columns)
    return replace_leaves(values[0], lambda _: next(joined))


def are_outputs(items: list[Any], total: int) -> bool:
    """Whether everything in the list has all the rows, and there is something."""
    has_rows = False
    for leaf in (leaf for item in items for leaf in leaves(item) if leaf is not None):
        has_rows = could_hold_rows(leaf) and (
            len(leaf) == total or (type(leaf) is list and are_outputs(leaf, total))
        )
        if not has_rows:
            break
    return has_rows


class Splitter:
    """Takes one caller's rows out of a batch's result, and cuts those whose ids are `trimmed`."""

    def __init__(
        self, rows: slice, total: int, trimmed: Container[int] = (), positions: slice = slice(None)
    ) -> None:
        self._rows, self._total = rows, total
        self._trimmed, self._positions = trimmed, positions
        self._taken: dict[int, tuple[Any, Any]] = {}

    def take(self, value: Any, place: str = "result") -> Any:
        if id(value) not in self._taken:
            self._taken[id(value)] = value, self._take(value, place)
        return self._taken[id(value)][1]

    def _take(self, value: Any, place: str) -> Any:
        if value is None:
            return None
        if (parts := parts_of(value)) is not None:
            return _rebuilt(value, [(k, self._take_part(k, part, place)) for k, part in parts])
        has_rows = could_hold_rows(value) and len(value) == self._total
        if id(value) in self._trimmed and type(value) is list:
            return [row[self._positions] for row in value[self._rows]]
        if id(value) in self._trimmed and can_join(value):
            return value[self._rows, self._positions]
        if has_rows and self._rows == slice(0, self._total):
            return value
        if type(value) is list and are_outputs(value, self._total):
            if has_rows:
                raise UnsplittableError(
                    f"The batched function's {place} is a list that could be its {self._total}"
                    " rows, or as many outputs that each have those rows. Return outputs in a tuple"
                    " or a dict, and rows in one tensor or array (dtype=object holds anything)."
                )
            return [self.take(part, f"{place}[{index}]") for index, part in enumerate(value)]
        if has_rows and can_join(value):
            return value[self._rows]
        found = f"is a {type(value).__name__}"
        if could_hold_rows(value):
            found = "cannot be sliced as it is" if has_rows else f"has {len(value)} rows"
        raise UnsplittableError(
            f"A batched function must return a row for each of its {self._total} rows, but"
            f" {place} {found}."
        )

    def _take_part(self, key: Any, part: Any, place: str) -> Any:
        if type(key) is not _Attribute:
            return self.take(part, f"{place}[{key!r}]")
        has_rows = could_hold_rows(part) and len(part) == self._total
        return self.take(part, f"{place}.{key}") if has_rows else part
