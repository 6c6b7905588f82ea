"""Finds the rows in a value, and joins the rows of several values into one.

Rows lie in tensors and arrays, along their first dimension, and in lists. Those may lie in tuples,
mappings and dataclasses.
"""

import copy
import dataclasses
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from _torch_deploy_wire.tensors import is_array, is_torch

# The general tests for a container take a microsecond, several times for each call.
_COMMON_LEAVES = {list, str, bytes, int, float, type(None)}


class UnsplittableError(ValueError):
    """Its text describes the function, so every caller of the batch may see it."""


def is_grid(value: Any) -> bool:
    return is_torch(value) or is_array(value)


def could_hold_rows(value: Any) -> bool:
    return isinstance(value, list) or (is_grid(value) and value.ndim > 0)


def can_join(value: Any) -> bool:
    """Whether joining and slicing keep all that there is to it."""
    if not is_torch(value):
        return type(value) in (list, getattr(sys.modules.get("numpy"), "ndarray", None))
    is_dense = value.layout is sys.modules["torch"].strided and not value.is_nested
    return is_dense and not vars(value)


class Attribute(str):
    """The key of what a mapping or dataclass has beside its items, as a tokenizer's output does."""


def parts_of(value: Any) -> list[tuple[Any, Any]] | None:
    """A container's keys and parts, or None if it is no container."""
    if type(value) in _COMMON_LEAVES:
        return None
    if isinstance(value, tuple):
        return list(enumerate(value))
    if isinstance(value, Mapping):
        items = dict(value.items())
        others = {n: part for n, part in attributes(value).items() if not _is_store(part, items)}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        others = {name: part for name, part in attributes(value).items() if name not in items}
    else:
        return None
    return [*items.items(), *((Attribute(name), part) for name, part in others.items())]


def attributes(value: Any) -> dict[str, Any]:
    """Those in its __dict__ and those in its slots."""
    state: Any = object.__getstate__(value)
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}


def _is_store(attribute: Any, items: Mapping[Any, Any]) -> bool:
    """Whether a mapping keeps its items there."""
    has_keys = isinstance(attribute, dict) and attribute.keys() == items.keys()
    return has_keys and all(attribute[key] is part for key, part in items.items())


def rebuilt(original: Any, parts: list[tuple[Any, Any]]) -> Any:
    """A container of the original's type."""
    if isinstance(original, tuple):
        items = [part for _, part in parts]
        return original._make(items) if hasattr(original, "_make") else type(original)(items)
    made, is_mapping = copy.copy(original), isinstance(original, Mapping)
    stores = [made] if isinstance(original, MutableMapping) else []
    for name, attribute in attributes(original).items() if is_mapping else ():
        if _is_store(attribute, original):
            stores.append(copy.copy(attribute))
            object.__setattr__(made, name, stores[-1])
    if is_mapping and not stores:
        raise UnsplittableError(f"A batch cannot rebuild a {type(original).__name__}. Use a dict.")
    for key, part in parts:
        if is_mapping and type(key) is not Attribute:
            for store in stores:
                store[key] = part
        else:
            object.__setattr__(made, str(key), part)
    return made


def place_of(container: str, key: Any) -> str:
    """How Python would name a part, as in `result['logits']`."""
    return f"{container}.{key}" if type(key) is Attribute else f"{container}[{key!r}]"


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
    return value if is_same else rebuilt(value, replaced)


def copied(value: Any) -> Any:
    """With its own memory for all that could hold rows. What is one object stays one."""
    copies: dict[int, tuple[Any, Any]] = {}

    def copy_of(part: Any) -> Any:
        if not (isinstance(part, list) or is_grid(part)):
            return part if parts_of(part) is None else replace_leaves(part, copy_of)
        if id(part) not in copies:
            if isinstance(part, list):
                copies[id(part)] = part, list(map(copy_of, part))
            else:
                copies[id(part)] = part, part.clone() if is_torch(part) else part.copy()
        return copies[id(part)][1]

    return copy_of(value)


def _concatenate(column: tuple[Any, ...]) -> Any:
    first = column[0]
    if isinstance(first, list):
        return list(itertools.chain.from_iterable(column))
    if is_torch(first):
        return sys.modules["torch"].cat(column)
    return sys.modules["numpy"].concatenate(column, dtype=first.dtype)


def join(values: list[Any], concatenate: Callable[[tuple[Any, ...]], Any] = _concatenate) -> Any:
    """The values differ only in what `concatenate` evens out."""
    if type(values[0]) is list:
        return concatenate(tuple(values))
    columns = zip(*map(leaves, values), strict=True)
    joined = (concatenate(each) if could_hold_rows(each[0]) else each[0] for each in columns)
    return replace_leaves(values[0], lambda _: next(joined))
