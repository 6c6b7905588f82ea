"""Runs several callers' calls as one, and gives each its own rows.

Calls share a batch if nothing but their rows tells them apart. batch_kinds.py has what is
known of such calls: which results hold rows, and whether padding changes them.
"""

import copy
import functools
import logging
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from _torch_deploy_native import ask_host, was_interrupted
from _torch_deploy_wire.errors import GuestError
from _torch_deploy_wire.interruptions import CallInterrupted
from _torch_deploy_wire.parcel import Passing
from _torch_deploy_wire.sizes import longest_row
from _torch_deploy_wire.tensors import is_torch

from _torch_deploy_guest.calls import guard, padding, rows
from _torch_deploy_guest.calls.batch_kinds import Kind, kind_of
from _torch_deploy_guest.calls.batch_options import BatchOptions
from _torch_deploy_guest.calls.call import Call, settings_of
from _torch_deploy_guest.calls.failures import describe
from _torch_deploy_guest.calls.fingerprints import fingerprint
from _torch_deploy_guest.calls.padding_check import PaddingCheck
from _torch_deploy_guest.calls.parameters import Key, by_key
from _torch_deploy_guest.calls.splitting import split
from _torch_deploy_guest.calls.steps import Step, awaited

_log = logging.getLogger("torch_deploy")


@dataclass
class _Member:
    call: Call
    # The arguments that hold rows.
    keys: list[Key]
    row_count: int
    # What pads it, if anything may.
    pad: padding.Pad | None
    length: int
    is_padded_by_function: bool

    def arguments(self) -> dict[Key, Any]:
        return by_key(self.call.args, self.call.kwargs)

    def copy_of_arguments(self) -> dict[Key, Any]:
        kept = {id(each): each for each in self.call.kept_arguments}
        return copy.deepcopy(self.arguments(), kept)


class _Regroup(Exception):
    """These calls cannot run as one batch, but can as the given ones."""

    def __init__(self, *batches: list[_Member]) -> None:
        self.batches = batches


class WarmUp(Step):
    """A plain call, during which modules under cuda_graphs capture all their buckets."""

    def scope(self) -> guard.Scope:
        (call,) = self.calls
        return BatchOptions(settings_of(call.request), call.callee()).scope(is_warm_up=True)


class _Batch(Step):
    def __init__(self, members: list[_Member], options: BatchOptions, kind: Kind) -> None:
        super().__init__([member.call for member in members])
        self._members, self._options, self._kind = members, options, kind
        if len(members) > 1:
            self.passing = Passing.COPY_ELEMENTS

    def scope(self) -> guard.Scope:
        return self._options.scope()

    def run(self) -> list[Any]:
        members, kind = self._members, self._kind
        lengths = [member.length for member in members]
        shortest, longest = min(lengths), max(lengths)
        if len(members) > 1 and (shortest < longest or members[0].is_padded_by_function):
            if kind.must_run_apart:
                raise self._apart()
            if unchecked := kind.lengths_to_check(lengths):
                return self._run_and_check(list(map(lengths.index, unchecked)), longest)
        if len(members) > 1 and not kind.layout.can_split(sum(each.row_count for each in members)):
            raise _Regroup(members[:1], members[1:])
        return self._run(members, longest, _Member.arguments)

    def _run(
        self, members: list[_Member], length: int, read: Callable[[_Member], dict[Key, Any]]
    ) -> list[Any]:
        """Runs the function once, on these calls padded to `length`. Returns a result for each."""
        first, each = members[0], list(map(read, members))
        arguments: dict[Any, Any] = each[0]
        is_alone = len(members) == 1 and (not first.pad or first.length == length)
        for key in () if is_alone else first.keys:
            arguments[key] = self._join(key, [one[key] for one in each], length)
        args = [arguments.pop(position) for position in range(len(first.call.args))]
        result = awaited(first.call.callee()(*args, **arguments), first.call)
        sizes = [(member.row_count, member.length) for member in members]
        results = split(result, sizes, first.pad, length, self._kind.layout)
        if len(members) == 1:
            self._kind.layout.learn(result, first.row_count)
        return results

    def _join(self, key: Key, values: list[Any], length: int) -> Any:
        pad = self._members[0].pad
        if pad and (name := self._options.parameters.name_of(key)) in pad.fill:
            return rows.join(values, functools.partial(pad.concatenate, name, length))
        return rows.join(values)

    def _run_and_check(self, places: list[int], length: int) -> list[Any]:
        """Compares what the calls at these places get in the batch with what they get alone."""
        checks = {at: self._check_of(self._members[at], length) for at in places}
        try:
            results = self._run_on_copies(self._members, length)
        except (rows.UnsplittableError, CallInterrupted):
            raise
        except Exception:
            if not (reason := checks[places[0]].find_error()):
                raise
        else:
            reasons = (
                check.find_difference(results[at], len(results)) for at, check in checks.items()
            )
            if not (reason := next(filter(None, reasons), None)):
                for at in places:
                    self._kind.note_checked(self._members[at].length, length)
                return results
        if was_interrupted(self.calls[0].request.serial):  # Then a run may have been cut short.
            raise CallInterrupted
        self._kind.must_run_apart = True
        _warn_once(self.calls[0], "Calls of different lengths run apart", reason)
        raise self._apart()

    def _check_of(self, member: _Member, length: int) -> PaddingCheck:
        return PaddingCheck(
            run_copies=lambda count: self._run_on_copies([member] * count, member.length)[0],
            run_padded=(lambda: self._run_on_copies([member], length)[0]) if member.pad else None,
        )

    def _run_on_copies(self, members: list[_Member], length: int) -> list[Any]:
        """The function may change its arguments, and its next run may reuse its result's memory."""
        return list(map(rows.copied, self._run(members, length, _Member.copy_of_arguments)))

    def _apart(self) -> _Regroup:
        """Texts of one length may still differ in their number of tokens."""
        batches: dict[int, list[_Member]] = {}
        for at, member in enumerate(self._members):
            batches.setdefault(member.length if member.pad else at, []).append(member)
        return _Regroup(*batches.values())

    def fail(self, error: BaseException) -> list[Step]:
        if was_interrupted(self.calls[0].request.serial):
            return super().fail(error)
        if isinstance(error, _Regroup):
            return [_Batch(members, self._options, self._kind) for members in error.batches]
        if self._options.retry_alone and len(self.calls) > 1:
            for call in self.calls:
                call.decode()  # The function may have changed the arguments that it had.
            return [_Batch([member], self._options, self._kind) for member in self._members]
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


def _signature(value: Any, kept: list[Any], free_dimensions: int) -> Any:
    """Of an argument that holds rows: all that the calls of a batch must have in common."""
    if rows.could_hold_rows(value):
        if isinstance(value, list):
            return list
        return (
            type(value),
            value.dtype,
            value.shape[free_dimensions:],
            is_torch(value) and value.device,
        )
    if (parts := rows.parts_of(value)) is None or any(value is each for each in kept):
        return fingerprint(value, kept)
    return type(value), *(
        (fingerprint(key, kept), _signature(part, kept, free_dimensions)) for key, part in parts
    )


def _warn_once(call: Call, consequence: str, reason: str) -> None:
    name = f"{call.request.target}/{call.request.path}/{type(call.function)}/{consequence}"
    if ask_host("is_first", name.encode(), (b"", [], [])):
        _log.warning("%s, since %s.", consequence, reason)


def _padding_of(
    call: Call, options: BatchOptions, found: list[Any]
) -> tuple[padding.Pad | None, int | None]:
    """What may pad the call, and its length if lengths may differ. `found` holds its rows."""
    if not options.pad or not len(found[0]):
        return None, None
    arguments, parameters = by_key(call.args, call.kwargs), options.parameters
    are_lists = all(isinstance(leaf, list) for leaf in found)
    if are_lists and options.pad.fill.keys().isdisjoint(map(parameters.name_of, arguments)):
        # The function makes and pads the tensors, as a tokenizer does.
        return None, max(map(longest_row, found))
    try:
        return options.pad, options.pad.length_of(arguments, parameters)
    except padding.UnpaddableError as reason:
        _warn_once(call, "Calls of different lengths run apart", str(reason))
        return None, None


def _enrol(call: Call, options: BatchOptions) -> tuple[Hashable, _Member] | None:
    """Returns what the call's batch has in common, or None if it must run by itself."""
    arguments, kept, batch_args = (
        by_key(call.args, call.kwargs),
        call.kept_arguments,
        options.batch_args,
    )
    holders = {
        key: rows.holders(value)
        for key, value in arguments.items()
        if (not batch_args or options.parameters.name_of(key) in batch_args)
        and not any(value is each for each in kept)
    }
    found = [leaf for each in holders.values() for leaf in each]
    if not batch_args and len(found) > 1 and any(isinstance(leaf, list) for leaf in found):
        _warn_once(
            call,
            "The calls of a batched function run apart",
            "a list among their arguments could hold rows or be an option. Name the arguments that"
            " hold rows in batch_args",
        )
        return None
    if not all(rows.can_join(leaf) and not getattr(leaf, "requires_grad", 0) for leaf in found):
        return None
    if len(counts := set(map(len, found))) != 1:
        raise ValueError(
            "A batched call needs tensors or lists that all have the same number of rows, but its"
            f" arguments have {sorted(counts) or 'none'}. batch_args names those that hold rows."
        )
    row_count = counts.pop()
    pad, length = _padding_of(call, options, found)
    # How many leading dimensions may differ between the calls of a batch.
    free = {
        key: 2 if pad and options.parameters.name_of(key) in pad.fill else 1
        for key, each in holders.items()
        if each
    }
    common = tuple(
        (key, _signature(value, kept, free[key]) if key in free else fingerprint(value, kept))
        for key, value in arguments.items()
    )
    member = _Member(call, list(free), row_count, pad, length or 0, length is not None and not pad)
    return (
        common,
        pad is None,
        member.is_padded_by_function,
        fingerprint(call.function, kept),
    ), member


def _is_one_list(call: Call) -> bool:
    is_plain = len(call.args) == 1 and not (call.kwargs or call.kept_arguments)
    return is_plain and call.function is None and type(call.args[0]) is list and bool(call.args[0])


def _like(other: _Member, call: Call) -> _Member:
    """Both have one list for their arguments."""
    (items,), is_padded = call.args, other.is_padded_by_function
    length = longest_row(items) if is_padded else 0
    return _Member(call, other.keys, len(items), None, length, is_padded)


def _within(max_rows: int | None, members: list[_Member]) -> Iterator[list[_Member]]:
    start = row_count = 0
    for at, member in enumerate(members):
        row_count += member.row_count
        if max_rows and row_count > max_rows and at > start:
            yield members[start:at]
            start, row_count = at, member.row_count
    yield members[start:]


def plan(calls: list[Call]) -> list[Step]:
    if not calls:
        return []
    settings, options = settings_of(calls[0].request), None
    groups: dict[Hashable, list[_Member]] = {}
    alone: list[Step] = []
    # The group of the most common calls. Only its first needs looking at.
    of_one_list: list[_Member] = []
    for call in calls:
        try:
            call.decode(will_repeat=BatchOptions.retries_alone(settings) and len(calls) > 1)
            options = options or BatchOptions(settings, call.callee())
            is_one_list = _is_one_list(call)
            if is_one_list and of_one_list:
                of_one_list.append(_like(of_one_list[0], call))
            elif enrolled := _enrol(call, options):
                (group := groups.setdefault(enrolled[0], [])).append(enrolled[1])
                of_one_list = group if is_one_list else of_one_list
            else:
                alone.append(Step([call]))
        except BaseException as error:
            call.fail(error)
    if not options:
        return []
    request, planned = calls[0].request, []
    for common, group in groups.items():
        kind = kind_of((request.target, request.path, options.pad, common))
        planned += [_Batch(batch, options, kind) for batch in _within(options.max_rows, group)]
    return [*planned, *alone]
