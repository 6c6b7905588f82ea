"""Runs several callers' calls as one, and gives each its own rows.

Calls share a batch if nothing but their rows tells them apart.
"""

import functools
import itertools
import logging
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from _torch_deploy_native import ask_host, was_interrupted
from _torch_deploy_wire.errors import GuestError
from _torch_deploy_wire.parcel import Passing
from _torch_deploy_wire.tensors import is_torch

from _torch_deploy_guest.calls import guard, padding, rows
from _torch_deploy_guest.calls.batch_options import BatchOptions
from _torch_deploy_guest.calls.call import Call, settings_of
from _torch_deploy_guest.calls.failures import describe
from _torch_deploy_guest.calls.fingerprints import fingerprint
from _torch_deploy_guest.calls.parameters import Key, by_key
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


class WarmUp(Step):
    """A plain call, during which modules under cuda_graphs capture all their buckets."""

    def scope(self) -> guard.Scope:
        (call,) = self.calls
        return BatchOptions(settings_of(call.request), call.callee()).scope(is_warm_up=True)


class _Batch(Step):
    def __init__(self, members: list[_Member], options: BatchOptions) -> None:
        super().__init__([member.call for member in members])
        self._members, self._options = members, options
        if len(members) > 1:
            self.passing = Passing.COPY_ELEMENTS

    def scope(self) -> guard.Scope:
        return self._options.scope()

    def run(self) -> list[Any]:
        first, each = self._members[0], [by_key(call.args, call.kwargs) for call in self.calls]
        keys = first.keys if len(each) > 1 else ()
        result = self._invoke({key: self._join(key, [one[key] for one in each]) for key in keys})
        edges = [0, *itertools.accumulate(member.row_count for member in self._members)]
        spans, total = [slice(*pair) for pair in itertools.pairwise(edges)], edges[-1]
        if not first.pad:
            return [rows.Splitter(span, total).take(result) for span in spans]
        lengths = [member.length for member in self._members]
        longest = max(lengths)
        trimmed = padding.find_trimmed(first.pad, result, total, longest)
        results = [
            rows.Splitter(span, total, trimmed, first.pad.positions(length, longest)).take(result)
            for span, length in zip(spans, lengths, strict=True)
        ]
        shortest, row = min(zip(lengths, edges, strict=False))

        def probe() -> Any:
            results[:] = map(rows.copied, results)  # The function may reuse their memory.
            return self._invoke_on_filler(shortest or longest - 1)

        if shortest < longest:
            padding.refuse_padding_in(result, total, trimmed, longest, row, probe)
        return results

    def _invoke(self, replaced: dict[Key, Any]) -> Any:
        call = self.calls[0]
        arguments: dict[Any, Any] = by_key(call.args, call.kwargs) | replaced
        args = [arguments.pop(position) for position in range(len(call.args))]
        return awaited(call.callee()(*args, **arguments), call)

    def _join(self, key: Key, values: list[Any]) -> Any:
        pad = self._members[0].pad
        if pad and (name := self._options.parameters.name_of(key)) in pad.fill:
            return rows.join(values, functools.partial(pad.concatenate, name))
        return rows.join(values)

    def _invoke_on_filler(self, length: int) -> Any:
        """On one row that is no caller's, so that no call runs twice. A list has no such row."""
        first = self._members[0]
        arguments = by_key(first.call.args, first.call.kwargs)

        def filler(key: Key, column: tuple[Any, ...]) -> Any:
            assert first.pad
            if (fill := first.pad.fill.get(self._options.parameters.name_of(key))) is None:
                return padding.filled(column[0], 0, (1, *column[0].shape[1:]))
            return padding.filled(column[0], fill, (1, length, *column[0].shape[2:]))

        return self._invoke(
            {key: rows.join([arguments[key]], functools.partial(filler, key)) for key in first.keys}
        )

    def fail(self, error: BaseException) -> list[Step]:
        if was_interrupted(self.calls[0].request.serial):
            return super().fail(error)
        if self._options.retry_alone and len(self.calls) > 1:
            for call in self.calls:
                call.decode()  # The function may have changed the arguments that it had.
            return [_Batch([member], self._options) for member in self._members]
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


def _warn_once(call: Call, message: str) -> None:
    name = f"{call.request.target}/{call.request.path}/{type(call.function)}/{message}"
    if ask_host("is_first", name.encode(), (b"", [], [])):
        _log.warning("%s", message)


def _padding_of(
    call: Call, options: BatchOptions, found: list[Any]
) -> tuple[padding.Pad | None, int]:
    """What may pad the call, and its length. `found` holds its rows."""
    if not options.pad or not len(found[0]):
        return None, 0
    arguments, parameters = by_key(call.args, call.kwargs), options.parameters
    are_lists = all(isinstance(leaf, list) for leaf in found)
    if are_lists and options.pad.fill.keys().isdisjoint(map(parameters.name_of, arguments)):
        return None, 0  # The function makes the tensors, as a tokenizer does.
    try:
        return options.pad, options.pad.length_of(arguments, parameters)
    except padding.UnpaddableError as reason:
        _warn_once(call, f"Calls of different lengths run apart, with no padding, since {reason}.")
        return None, 0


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
            "The calls of a batched function run apart, since a list among their arguments could"
            " hold rows or be an option. Name the arguments that hold rows in batch_args.",
        )
        return None
    if not all(rows.can_join(leaf) and not getattr(leaf, "requires_grad", 0) for leaf in found):
        return None
    if len(counts := set(map(len, found))) != 1:
        raise ValueError(
            "A batched call needs tensors or lists that all have the same number of rows, but its"
            f" arguments have {sorted(counts) or 'none'}. batch_args names those that hold rows."
        )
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
    member = _Member(call, list(free), counts.pop(), pad, length)
    return (common, pad is None, fingerprint(call.function, kept)), member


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
    for call in calls:
        try:
            call.decode(will_repeat=BatchOptions.retries_alone(settings) and len(calls) > 1)
            options = options or BatchOptions(settings, call.callee())
            if enrolled := _enrol(call, options):
                groups.setdefault(enrolled[0], []).append(enrolled[1])
            else:
                alone.append(Step([call]))
        except BaseException as error:
            call.fail(error)
    if not options:
        return []
    batches = (batch for group in groups.values() for batch in _within(options.max_rows, group))
    return [*(_Batch(batch, options) for batch in batches), *alone]
