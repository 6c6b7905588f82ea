"""Compares two results of one call, and allows for rounding and for chance."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from _torch_deploy_wire.tensors import is_array, is_torch

from _torch_deploy_guest.calls import rows
from _torch_deploy_guest.calls.fingerprints import fingerprint

# A value near zero is as inexact as the larger values that it was computed from.
_SMALLEST_SCALE = 0.1
# How many times further a random result may lie than any that was seen.
_SPREAD = 8
_MASKED = 1e4


class Comparison(NamedTuple):
    # For floats, as a share of the largest in their tensor or list.
    tolerance: float
    # Whether the function draws random numbers, and whether both runs drew the same ones.
    samples: bool = False
    has_same_draws: bool = False

    def find_difference(
        self, found: Any, wanted: Any, others: Sequence[Any] = (), place: str = "result"
    ) -> str | None:
        """Says where they differ, but quotes no value. `others` are as right as `wanted` is."""
        form = _form(wanted)
        alike = [each for each in others if _form(each) == form]
        if _form(found) != form:
            is_chance = len(alike) < len(others) and not self.has_same_draws
            return None if is_chance else _describe_forms(found, wanted, place)
        if (floats := _floats(wanted)) is not None:
            gap, spread = _gap(_floats(found), floats), [_gap(_floats(x), floats) for x in alike]
            allowed = self.tolerance * (_largest(floats) + _SMALLEST_SCALE)
            is_close = gap <= allowed + _SPREAD * max(spread, default=0)
            return None if is_close else f"{place} is off by {gap:.2g}"
        if (parts := _parts(wanted)) is not None:
            columns = [_parts(each) or [] for each in (found, *alike)]
            for at, (key, part) in enumerate(parts):
                own, *rest = (column[at][1] for column in columns)
                if difference := self.find_difference(own, part, rest, rows.place_of(place, key)):
                    return difference
            return None
        exact = _exactly(wanted)
        varies = self.samples or any(_exactly(each) != exact for each in others)
        if _exactly(found) == exact or (varies and not self.has_same_draws):
            return None
        return f"{place} has other values"


def _form(value: Any) -> Any:
    if rows.is_grid(value):
        return type(value), value.dtype, tuple(value.shape)
    if isinstance(value, list):
        return type(value), len(value), _is_vector(value)
    return type(value), [key for key, _ in _parts(value) or ()]


def _describe_forms(found: Any, wanted: Any, place: str) -> str:
    if not (rows.could_hold_rows(found) and rows.could_hold_rows(wanted)):
        return f"{place} has another type or other keys"
    padded, alone = (tuple(x.shape) if rows.is_grid(x) else (len(x),) for x in (found, wanted))
    return (
        f"{place} has the shape {padded} when padded, but {alone} when the call runs alone. Name"
        " the results to cut back in Pad's trim, which cuts only dimension 1"
    )


def _parts(value: Any) -> list[tuple[Any, Any]] | None:
    """Also those of a list, and of an object of any class."""
    if isinstance(value, list) or (is_array(value) and value.dtype.kind == "O" and value.ndim):
        return list(enumerate(value))
    if (parts := rows.parts_of(value)) is not None or rows.is_grid(value) or callable(value):
        return parts
    return [(rows.Attribute(name), part) for name, part in rows.attributes(value).items()] or None


def _is_vector(value: Any) -> bool:
    return isinstance(value, list) and set(map(type, value)) == {float}


def _floats(value: Any) -> Any:
    """A flat tensor, array or list, if the value is of floats."""
    if is_torch(value):
        is_inexact = value.is_floating_point() or value.is_complex()
        return value.detach().to_dense().flatten().cpu() if is_inexact else None
    if is_array(value):
        return value.ravel() if value.dtype.kind in "fc" else None
    numpy_scalars: Any = getattr(sys.modules.get("numpy"), "inexact", ())
    if isinstance(value, (float, complex, numpy_scalars)):
        return [complex(value)]
    return value if _is_vector(value) else None


def _largest(floats: Any) -> float:
    """Leaves out the huge values that stand for "masked", which would excuse any difference."""
    if isinstance(floats, list):
        return float(max((abs(x) for x in floats if abs(x) < _MASKED), default=0))
    sizes = abs(floats)
    sizes = sizes[sizes < _MASKED]
    return float(sizes.max()) if len(sizes) else 0


def _gap(found: Any, wanted: Any) -> float:
    """The largest difference. NaN equals only NaN."""
    if isinstance(wanted, list):
        pairs = zip(found, wanted, strict=True)
        gaps = [abs(a - b) for a, b in pairs if a != b and (a == a or b == b)]
        return math.inf if any(map(math.isnan, gaps)) else float(max(gaps, default=0))
    differs = (found != wanted) & ((found == found) | (wanted == wanted))
    gap = float(abs(found[differs] - wanted[differs]).max()) if differs.any() else 0
    return math.inf if math.isnan(gap) else gap


def _exactly(value: Any) -> Any:
    """Whatever its strides are."""
    return value.tolist() if rows.is_grid(value) else fingerprint(value, [])
