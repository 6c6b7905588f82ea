"""Shallow copies of dicts, lists, sets and classes, from which to put their contents back."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from _torch_deploy_native import find_changed, pack_references, take_references

# Items, or keys and values in turn.
Copy = tuple[Any, ...]
_ABSENT = object()


class Snapshots:
    def __init__(self) -> None:
        self.containers: list[Any] = []
        self._copies: list[bytes] = []

    def add(self, container: Any) -> None:
        self.containers.append(container)
        self._copies.append(pack_references(_copy_of(container)))

    @contextlib.contextmanager
    def keeping_changes(self) -> Iterator[None]:
        """What changes meanwhile joins the snapshots. What had changed before does not."""
        earlier = {index: _copy_of(self.containers[index]) for index in self._changed()}
        try:
            yield
        finally:
            for index in self._changed():
                container, copy = self.containers[index], self._take(index)
                now = _copy_of(container)
                merge = _merge_entries if _has_keys(container) else _merge_items
                merged = merge(copy, earlier[index], now) if index in earlier else now
                self._copies[index] = pack_references(merged)

    def restore(self, spared: dict[int, Iterable[str]]) -> None:
        """`spared` has, by a dict's id, the keys that stay as they are."""
        for index in self._changed():
            container, copy = self.containers[index], self._take(index)
            if _has_keys(container):
                _restore_entries(container, _as_dict(copy), spared.get(id(container), ()))
            elif isinstance(container, list):
                list.__setitem__(container, slice(None), copy)
            else:
                container.clear()
                container.update(copy)
            self._copies[index] = pack_references(_copy_of(container))  # in its order now

    def _take(self, index: int) -> Copy:
        packed, self._copies[index] = self._copies[index], b""
        return take_references(packed)

    def _changed(self) -> list[int]:
        return find_changed(self.containers, self._copies)


def _has_keys(container: Any) -> bool:
    return isinstance(container, dict | type)


def _copy_of(container: Any) -> Copy:
    if not _has_keys(container):
        return tuple(container)
    entries = vars(container).items() if isinstance(container, type) else dict.items(container)
    # tuple() would resize its guess, and so fill the free list of every size.
    return (*itertools.chain.from_iterable(entries),)


def _as_dict(copy: Copy) -> dict[Any, Any]:
    return dict(zip(copy[::2], copy[1::2], strict=True))


def _merge_entries(original: Copy, before: Copy, after: Copy) -> Copy:
    merged, old, new = _as_dict(original), _as_dict(before), _as_dict(after)
    for key in old.keys() - new.keys():
        merged.pop(key, None)
    merged.update({key: value for key, value in new.items() if old.get(key, _ABSENT) is not value})
    return _copy_of(merged)


def _merge_items(original: Copy, before: Copy, after: Copy) -> Copy:
    originals, olds = set(map(id, original)), set(map(id, before))
    kept = [item for item in after if id(item) in originals or id(item) not in olds]
    return (*kept, *(item for item in original if id(item) not in olds))


def _restore_entries(container: Any, wanted: dict[Any, Any], spared: Iterable[str]) -> None:
    is_class = isinstance(container, type)
    put: Any = type.__setattr__ if is_class else type(container).__setitem__
    remove: Any = type.__delattr__ if is_class else type(container).__delitem__
    found = _as_dict(_copy_of(container))
    for key in found.keys() - wanted.keys() - set(spared):
        remove(container, key)
    for key, value in wanted.items():
        if found.get(key, _ABSENT) is not value and key not in spared:
            put(container, key, value)
