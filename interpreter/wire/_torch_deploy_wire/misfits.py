"""Finds what in a value cannot be pickled, in time that grows no faster than the value."""

import collections
import io
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from _torch_deploy_wire import by_value, context
from _torch_deploy_wire.parcel import Parcel, Passing
from _torch_deploy_wire.pickling import Pickler

_ATOMS = {type(None), bool, int, float, str, bytes}


class _OneLevel(Pickler):
    """Pickles an object without what it holds, and lists that."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO(), Parcel(Passing.COPY))
        self.met: list[Any] = []
        # A function's parts come alone.
        if context.index is None and sys.modules.get("cloudpickle"):
            self.reducer = by_value.Reducer()

    def persistent_id(self, value: Any) -> int | None:
        self.met.append(value)
        return 0 if len(self.met) > 1 else None


class Misfits:
    """The objects in a value that cannot be pickled, or hold one that cannot, by their ids."""

    def __init__(self, value: Any) -> None:
        self._problems: dict[int, Exception] = {}
        # Pickling makes objects, whose ids must not come again.
        self._seen = {id(value): value}
        holders = collections.defaultdict(list)
        pending = [value]
        while pending:
            item, pickler = pending.pop(), _OneLevel()
            try:
                pickler.dump(item)
            except Exception as problem:
                self._problems[id(item)] = problem.with_traceback(None)
                continue
            for part in (part for part in pickler.met[1:] if type(part) not in _ATOMS):
                holders[id(part)].append(id(item))
                if id(part) not in self._seen:
                    self._seen[id(part)] = part
                    pending.append(part)
        spreading = list(self._problems)
        for part in spreading:
            for holder in holders[part]:
                if holder not in self._problems:
                    self._problems[holder] = self._problems[part]
                    spreading.append(holder)

    def __contains__(self, identity: object) -> bool:
        return identity in self._problems

    def explain(self, parts: list[tuple[str, Any]]) -> TypeError | None:
        """Names the innermost misfit among `parts`, which are the value's and have names."""
        unvisited, error = dict(self._problems), None
        while found := next((part for part in parts if id(part[1]) in unvisited), None):
            place, value = found
            problem = unvisited.pop(id(value))
            error = TypeError(f"{place}, a {type(value).__name__}, cannot cross: {problem}")
            parts = list(_named_parts(place, value))
        return error


def _named_parts(place: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        yield from ((f"{place}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"{place}[{index}]", item) for index, item in enumerate(value))
    elif not callable(value):
        yield from ((f"{place}.{k}", item) for k, item in getattr(value, "__dict__", {}).items())
