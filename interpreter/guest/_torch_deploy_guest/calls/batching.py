"""Runs several callers' calls as one, and gives each its own rows or its own error.

Tensors and arrays are joined along their first dimension, and lists end to end. Calls share a
batch if all else about their arguments is equal.
"""

import copy
import itertools
import sys
from collections.abc import Hashable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

from _torch_deploy_wire.tensors import can_cross, is_torch

from _torch_deploy_guest.boot import session
from _torch_deploy_guest.calls import objects
from _torch_deploy_guest.calls.call import Call, Reply


@dataclass
class _Member:
    position: int
    call: Call
    arguments: tuple[Any, Any]
    rows: int


def _has_rows(value: Any) -> bool:
    return isinstance(value, list) or (can_cross(value) and value.ndim > 0)


def _signature(value: Any, row_counts: set[int]) -> Any:
    if _has_rows(value):
        row_counts.add(len(value))
        if isinstance(value, list):
            return list
        return type(value), value.dtype, value.shape[1:], str(getattr(value, "device", ""))
    if isinstance(value, tuple):
        return type(value), *(_signature(item, row_counts) for item in value)
    if isinstance(value, Mapping):
        return type(value), frozenset((k, _signature(v, row_counts)) for k, v in value.items())
    return (type(value), value) if isinstance(value, Hashable) else id(value)


def _like(original: Any, items: Any) -> Any:
    """A tuple or mapping of the original's type."""
    if isinstance(original, tuple):
        return type(original)(*items) if hasattr(original, "_fields") else tuple(items)
    if not isinstance(original, MutableMapping):
        return dict(items)
    rebuilt = copy.copy(original)
    for key, item in items:
        rebuilt[key] = item
    return rebuilt


def _join(values: list[Any]) -> Any:
    first = values[0]
    if isinstance(first, list):
        return list(itertools.chain.from_iterable(values))
    if _has_rows(first):
        return sys.modules["torch" if is_torch(first) else "numpy"].concatenate(values)
    if isinstance(first, tuple):
        return _like(first, (_join(list(column)) for column in zip(*values, strict=True)))
    if isinstance(first, Mapping):
        return _like(first, ((key, _join([value[key] for value in values])) for key in first))
    return first


def _rows_of(value: Any, rows: slice, total: int, place: str) -> Any:
    if value is None:
        return None
    if _has_rows(value) and len(value) == total:
        return value[rows]
    if isinstance(value, tuple):
        parts = (_rows_of(v, rows, total, f"{place}[{i}]") for i, v in enumerate(value))
        return _like(value, parts)
    if isinstance(value, Mapping):
        items = ((k, _rows_of(v, rows, total, f"{place}[{k!r}]")) for k, v in value.items())
        return _like(value, items)
    found = f"has {len(value)} rows" if _has_rows(value) else f"is a {type(value).__name__}"
    raise ValueError(
        f"A batched function must return a row for each of its {total} rows, but {place} {found}."
    )


def _run(members: list[_Member], target: int, path: str) -> list[Reply]:
    total = sum(member.rows for member in members)
    starts = itertools.accumulate((member.rows for member in members), initial=0)
    try:
        with session.call_context():
            arguments = [member.arguments for member in members]
            args, kwargs = _join(arguments) if len(members) > 1 else arguments[0]
            result = objects.resolve(target, path)(*args, **kwargs)
            shares = [
                _rows_of(result, slice(*e), total, "result") for e in itertools.pairwise(starts)
            ]
    except BaseException as error:
        if len(members) == 1:
            return [members[0].call.fail(error)]
    else:
        return [member.call.succeed(share) for member, share in zip(members, shares, strict=True)]
    # One caller's bad input must not fail the others.
    return [reply for member in members for reply in _run([member], target, path)]


def call_in_batches(calls: list[Call], target: int, path: str) -> list[Reply]:
    replies: dict[int, Reply] = {}
    batches: dict[Hashable, list[_Member]] = {}
    for position, call in enumerate(calls):
        try:
            arguments = call.arguments()
            row_counts: set[int] = set()
            signature = _signature(arguments, row_counts)
            if len(row_counts) != 1:
                raise ValueError(
                    "A batched call needs tensors or lists that all have the same number of rows,"
                    f" but its arguments have {sorted(row_counts) or 'none'}."
                )
            batches.setdefault(signature, []).append(
                _Member(position, call, arguments, *row_counts)
            )
        except BaseException as error:
            replies[position] = call.fail(error)
    for members in batches.values():
        positions = (member.position for member in members)
        replies.update(zip(positions, _run(members, target, path), strict=True))
    return [replies[position] for position in range(len(calls))]
