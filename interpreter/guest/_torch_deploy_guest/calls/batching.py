"""Runs several callers' calls as one, and gives each its own rows.

Calls share a batch if nothing but their rows tells them apart.
"""

import inspect
import itertools
import logging
import sys
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from _torch_deploy_native import ask_host, was_interrupted
from _torch_deploy_wire.errors import GuestError
from _torch_deploy_wire.parcel import Passing
from _torch_deploy_wire.tensors import is_torch

from _torch_deploy_guest.calls import rows
from _torch_deploy_guest.calls.call import Call, settings_of
from _torch_deploy_guest.calls.failures import describe
from _torch_deploy_guest.calls.fingerprints import fingerprint
from _torch_deploy_guest.calls.steps import Step, awaited

# An argument's position or name.
Key = int | str
_log = logging.getLogger("torch_deploy")


@dataclass
class _Member:
    call: Call
    # The arguments that hold rows.
    keys: list[Key]
    row_count: int


def _arguments(call: Call) -> dict[Key, Any]:
    return {**dict(enumerate(call.args)), **call.kwargs}  # type: ignore[dict-item]


class _Batch(Step):
    def __init__(self, members: list[_Member], retry_alone: bool) -> None:
        super().__init__([member.call for member in members])
        self._members, self._retry_alone = members, retry_alone
        if len(members) > 1:
            self.passing = Passing.COPY_ELEMENTS

    def run(self) -> list[Any]:
        first, each = self._members[0], [_arguments(call) for call in self.calls]
        joined: dict[Any, Any] = each[0]
        if len(each) > 1:
            joined = joined | {key: rows.join([one[key] for one in each]) for key in first.keys}
        args = [joined.pop(position) for position in range(len(first.call.args))]
        result = awaited(first.call.callee()(*args, **joined), first.call)
        edges = [0, *itertools.accumulate(member.row_count for member in self._members)]
        return [rows.Splitter(slice(*e), edges[-1]).take(result) for e in itertools.pairwise(edges)]

    def fail(self, error: BaseException) -> list[Step]:
        if was_interrupted(self.calls[0].request.serial):
            return super().fail(error)
        if self._retry_alone and len(self.calls) > 1:
            for call in self.calls:
                call.decode()  # The function may have changed the arguments that it had.
            return [_Batch([member], False) for member in self._members]
        if isinstance(error, rows.UnsplittableError):
            return super().fail(ValueError(*error.args))
        if len(self.calls) == 1:
            return super().fail(error)
        name, _, traceback = describe(error)
        _log.error("A batch of %d calls failed:\n%s", len(self.calls), traceback)
        message = (
            f"This call ran in a batch of {len(self.calls)}, which raised {name}. Its text may"
            " quote another caller's data, and is in the log. If the function is safe to repeat,"
            " pass retry_alone to batched(), and only the bad call will fail."
        )
        return super().fail(GuestError(name, message))


def _with_other_spellings(batch_args: list[Key], function: Any) -> set[Key]:
    """Adds the positions of the names, and the names of the positions."""
    is_model = isinstance(function, getattr(sys.modules.get("torch.nn"), "Module", ()))
    try:
        parameters = inspect.signature(
            function.forward if is_model else function
        ).parameters.values()
    except (TypeError, ValueError):  # as for many built-in functions
        return set(batch_args)
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    pairs = [pair for pair in enumerate(names) if pair[0] in batch_args or pair[1] in batch_args]
    return {*batch_args, *(key for key, _ in pairs), *(key for _, key in pairs)}


def _signature(value: Any, kept: list[Any]) -> Any:
    """Of an argument that holds rows: all that is not in them."""
    if rows.could_hold_rows(value):
        if isinstance(value, list):
            return list
        return type(value), value.dtype, value.shape[1:], is_torch(value) and value.device
    if (parts := rows.parts_of(value)) is None or any(value is each for each in kept):
        return fingerprint(value, kept)
    return type(value), *((fingerprint(key, kept), _signature(part, kept)) for key, part in parts)


def _warn_of_lists(call: Call) -> None:
    name = f"{call.request.target}/{call.request.path}/{type(call.function)}"
    if ask_host("is_first", name.encode(), (b"", [], [])):
        _log.warning(
            "The calls of a batched function run apart, since a list among their arguments could"
            " hold rows or be an option. Name the arguments that hold rows in batch_args."
        )


def _enrol(call: Call, batch_args: set[Key]) -> tuple[Hashable, _Member] | None:
    """Returns what the call's batch has in common, or None if it must run by itself."""
    arguments, kept = _arguments(call), call.kept_arguments
    holders = {
        key: [leaf for leaf in rows.leaves(value) if rows.could_hold_rows(leaf)]
        for key, value in arguments.items()
        if (key in batch_args or not batch_args) and not any(value is each for each in kept)
    }
    found = [leaf for each in holders.values() for leaf in each]
    if not batch_args and len(found) > 1 and any(isinstance(leaf, list) for leaf in found):
        _warn_of_lists(call)
        return None
    if not all(rows.can_join(leaf) and not getattr(leaf, "requires_grad", 0) for leaf in found):
        return None
    if len(counts := set(map(len, found))) != 1:
        raise ValueError(
            "A batched call needs tensors or lists that all have the same number of rows, but its"
            f" arguments have {sorted(counts) or 'none'}. batch_args names those that hold rows."
        )
    keys = [key for key, each in holders.items() if each]
    common = tuple(
        (key, _signature(value, kept) if key in keys else fingerprint(value, kept))
        for key, value in arguments.items()
    )
    return (common, fingerprint(call.function, kept)), _Member(call, keys, *counts)


def plan(calls: list[Call]) -> list[Step]:
    if not calls:
        return []
    named, retry_alone = settings_of(calls[0].request)
    batch_args: set[Key] = set()
    batches: dict[Hashable, list[_Member]] = {}
    alone: list[Step] = []
    for call in calls:
        try:
            call.decode(will_repeat=retry_alone and len(calls) > 1)
            if named and not batch_args:
                batch_args = _with_other_spellings(named, call.callee())
            if enrolled := _enrol(call, batch_args):
                batches.setdefault(enrolled[0], []).append(enrolled[1])
            else:
                alone.append(Step([call]))
        except BaseException as error:
            call.fail(error)
    return [*(_Batch(members, retry_alone) for members in batches.values()), *alone]
