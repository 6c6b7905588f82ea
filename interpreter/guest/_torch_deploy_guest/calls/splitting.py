"""Gives each caller its own rows of a batch's result.

A size of the result may equal the batch's number of rows by chance, as the two layers of a GRU's
state do for two callers. So a part holds rows only if it also had the rows of a smaller call.
"""

import itertools
from collections.abc import Container, Iterator
from typing import Any

from _torch_deploy_guest.calls import rows
from _torch_deploy_guest.calls.fingerprints import fingerprint
from _torch_deploy_guest.calls.padding import Pad
from _torch_deploy_guest.calls.rows import Attribute, UnsplittableError, could_hold_rows, place_of


class Layout:
    """The outline of the result of the smallest call that has run alone, by each part's place."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.row_count = 0
        self.lengths: dict[str, int] = {}
        # Of what lies in attributes, which need not hold rows.
        self.hashes: dict[str, int] = {}

    def can_split(self, total: int) -> bool:
        return 0 < self.row_count < total

    def learn(self, result: Any, row_count: int) -> None:
        if row_count and not 0 < self.row_count <= row_count:
            self.forget()
            self.row_count = row_count
            self._note(result, "result", is_attribute=False)

    def _note(self, value: Any, place: str, *, is_attribute: bool) -> None:
        if (parts := rows.parts_of(value)) is None:
            if could_hold_rows(value):
                self.lengths[place] = len(value)
            if is_attribute:
                self.hashes[place] = _hash(value)
            parts = list(enumerate(value)) if _are_outputs(value, self.row_count) else []
        for key, part in parts:
            is_inside = is_attribute or type(key) is Attribute
            self._note(part, place_of(place, key), is_attribute=is_inside)


def _hash(value: Any) -> int:
    return hash(repr(fingerprint(value, [])))


def _are_outputs(value: Any, total: int) -> bool:
    """Whether it is a list in which everything could have all the rows, and there is something."""
    if type(value) is not list:
        return False
    has_rows = False
    for leaf in (leaf for item in value for leaf in rows.leaves(item) if leaf is not None):
        has_rows = could_hold_rows(leaf) and (len(leaf) == total or _are_outputs(leaf, total))
        if not has_rows:
            break
    return has_rows


class _Result:
    """The function's result for `total` rows."""

    def __init__(self, total: int, layout: Layout | None) -> None:
        """Without a layout, the rows are all one caller's."""
        self.total, self.layout = total, layout
        # Whether it has a part that the layout lacks, as when the function has been changed.
        self.has_new_part = False

    def holds_rows(self, value: Any, place: str) -> bool:
        if not could_hold_rows(value) or len(value) != self.total:
            return False
        if not self.layout:
            return True
        self.has_new_part |= place not in self.layout.lengths
        return self.layout.lengths.get(place, self.layout.row_count) == self.layout.row_count

    def parts(self, value: Any, place: str) -> list[tuple[Any, Any]] | None:
        if not self.holds_rows(value, place) and _are_outputs(value, self.total):
            return list(enumerate(value))
        return rows.parts_of(value)

    def outputs(self, value: Any, place: str) -> Iterator[Any]:
        if self.holds_rows(value, place):
            yield value
        for key, part in self.parts(value, place) or ():
            yield from self.outputs(part, place_of(place, key))

    def find_trimmed(self, value: Any, pad: Pad, length: int) -> set[int]:
        """The ids of the outputs that `trim` names."""
        trimmed, names = set(), getattr(value, "_fields", ())
        parts = self.parts(value, "result")
        for position, (key, part) in enumerate(parts or [(0, value)]):
            if {position, key, *names[position : position + 1]}.isdisjoint(pad.trim):
                continue
            for output in self.outputs(part, place_of("result", key) if parts else "result"):
                if not self.layout and _are_outputs(output, self.total):
                    continue  # One call cannot show whether this list is of rows or of outputs.
                each_row = output if isinstance(output, list) else output[:1]
                if not all(could_hold_rows(row) and len(row) == length for row in each_row):
                    raise UnsplittableError(
                        f"Pad's trim names the result {key!r}, but its dimension 1 does not have"
                        " the length of the padded arguments."
                    )
                trimmed.add(id(output))
        return trimmed


class _Splitter:
    """Takes one caller's rows, and cuts the outputs whose ids are `trimmed`."""

    def __init__(
        self, result: _Result, own_rows: slice, trimmed: Container[int], positions: slice
    ) -> None:
        self._result, self._rows = result, own_rows
        self._trimmed, self._positions = trimmed, positions
        # What is one object in two places of the result stays one.
        self._taken: dict[int, tuple[Any, Any]] = {}

    def take(self, value: Any, place: str = "result", *, is_attribute: bool = False) -> Any:
        if id(value) in self._taken:
            return self._taken[id(value)][1]
        taken = self._take(value, place, is_attribute)
        if taken is not value:
            self._taken[id(value)] = value, taken
        return taken

    def _take(self, value: Any, place: str, is_attribute: bool) -> Any:
        result, layout = self._result, self._result.layout
        if result.holds_rows(value, place):
            if id(value) in self._trimmed and type(value) is list:
                return [row[self._positions] for row in value[self._rows]]
            if id(value) in self._trimmed and rows.can_join(value):
                return value[self._rows, self._positions]
            if not layout:
                return value
            if rows.can_join(value):
                return value[self._rows]
        elif (parts := result.parts(value, place)) is not None:
            taken = [
                self.take(
                    part, place_of(place, k), is_attribute=is_attribute or type(k) is Attribute
                )
                for k, part in parts
            ]
            keyed = [(key, part) for (key, _), part in zip(parts, taken, strict=True)]
            return taken if type(value) is list else rows.rebuilt(value, keyed)
        if value is None or (is_attribute and not layout):
            return value
        if is_attribute and layout and layout.hashes.get(place) == _hash(value):
            return value
        raise UnsplittableError(
            f"A batched function must return a row for each of its {result.total} rows, but"
            f" {place} {self._fault(value, place, is_attribute)}."
        )

    def _fault(self, value: Any, place: str, is_attribute: bool) -> str:
        layout = self._result.layout
        if not could_hold_rows(value):
            return f"is a {type(value).__name__}" + " that changes with the rows" * is_attribute
        if len(value) != self._result.total:
            return f"has {len(value)} rows"
        if layout and not self._result.holds_rows(value, place):
            return f"had {layout.lengths[place]} for a call of {layout.row_count} rows"
        return "cannot be sliced as it is"


def split(
    value: Any, sizes: list[tuple[int, int]], pad: Pad | None, length: int, layout: Layout
) -> list[Any]:
    """`sizes` has each call's rows and length, and `length` is what they were padded to."""
    edges = [0, *itertools.accumulate(row_count for row_count, _ in sizes)]
    result = _Result(edges[-1], layout if len(sizes) > 1 else None)
    spans = list(itertools.starmap(slice, itertools.pairwise(edges)))
    try:
        trimmed = result.find_trimmed(value, pad, length) if pad and pad.trim else ()
        is_only_rows = result.holds_rows(value, "result") and rows.can_join(value)
        if is_only_rows and result.layout and not trimmed:  # the common case, made quick
            shares = [value[span] for span in spans]
        else:
            cuts = (pad.positions(own, length) if pad else slice(None) for _, own in sizes)
            pairs = zip(spans, cuts, strict=True)
            shares = [_Splitter(result, span, trimmed, cut).take(value) for span, cut in pairs]
    except UnsplittableError:
        layout.forget()
        raise
    if result.has_new_part:
        layout.forget()
    return shares
