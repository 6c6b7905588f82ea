"""Lets a few graphs serve calls of any rows and length, by rounding both up."""

from typing import Any, NamedTuple

import torch
from _torch_deploy_wire.interruptions import CallInterrupted
from torch.utils import _pytree as pytree

from _torch_deploy_guest.calls.padding import Pad
from _torch_deploy_guest.calls.parameters import Key, Parameters, by_key
from _torch_deploy_guest.replicas.graph_checks import EagerCall
from _torch_deploy_guest.replicas.graph_results import flatten_result
from _torch_deploy_guest.replicas.graphs import Graph, UncapturableError

_SHORTEST = 16
# A graph of this many rows times length keeps a GPU busy.
_ENOUGH_POSITIONS = 4096
# One of this many takes no longer than the smallest does.
_FEW_POSITIONS = 128


class Bucket(NamedTuple):
    rows: int
    length: int
    # For each of the call's tensors, as text, since NaN does not equal itself.
    fills: tuple[str, ...]
    is_left: bool

    def positions(self, length: int) -> slice:
        return slice(self.length - length, None) if self.is_left else slice(length)

    def can_serve_for(self, other: "Bucket") -> bool:
        """Whether it holds the other's calls, and is near enough in size to save it a capture."""
        most = max(2 * other.rows * other.length, _FEW_POSITIONS)
        holds = self.rows >= other.rows and self.length >= other.length and self[2:] == other[2:]
        return holds and self.rows * self.length <= most


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


class Buckets:
    """Those of one module.

    None is longer than a call that the module has accepted: a position beyond a model's last would
    fail an assertion on the GPU, which ends CUDA for the whole process.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        self._parameters = Parameters(module)
        # transformers' decoders find a row's last token by this.
        padding_token = getattr(getattr(module, "config", None), "pad_token_id", None)
        self._token_fills: dict[Key, int] = (
            {"input_ids": padding_token} if type(padding_token) is int else {}
        )
        self._longest = 0

    def size_of(
        self, pad: Pad | None, args: tuple[Any, ...], kwargs: dict[str, Any], leaves: list[Any]
    ) -> Bucket | None:
        """The call's own size, or None unless all of its tensors can be padded.

        Either `pad` names just those tensors, or one of them is an attention_mask.
        """
        tensors: dict[Key, Any] = {
            self._parameters.name_of(key): value
            for key, value in by_key(args, kwargs).items()
            if type(value) is torch.Tensor
        }
        if pad and tensors.keys() == pad.fill.keys():
            fills, is_left = [pad.fill[name] for name in tensors], pad.is_left
        elif "attention_mask" in tensors and tensors["attention_mask"].ndim == 2:
            fills, is_left = [self._token_fills.get(name, 0) for name in tensors], False
        else:
            return None
        shape, *others = {each.shape[:2] for each in tensors.values()}
        has_nested = sum(isinstance(leaf, torch.Tensor) for leaf in leaves) != len(tensors)
        if others or has_nested or len(shape) < 2 or 0 in shape:
            return None
        return Bucket(shape[0], shape[1], tuple(map(repr, fills)), is_left)

    def note_accepted(self, size: Bucket) -> None:
        self._longest = max(self._longest, size.length)

    def around(self, size: Bucket, full_rows: int) -> Bucket | None:
        if size.length > self._longest:
            return None
        return self._around(size, full_rows)

    def up_to(self, size: Bucket, full_rows: int) -> list[Bucket]:
        """Largest first, so that the smaller graphs fit in its memory."""
        lengths = {self._round(length) for length in range(1, size.length + 1)}
        buckets = {
            self._around(size._replace(rows=min(1 << bit, full_rows), length=length), full_rows)
            for bit in range(full_rows.bit_length() + 1)
            for length in lengths
        }
        return sorted(buckets, key=lambda each: (each.rows * each.length, each), reverse=True)

    def is_outgrown(self, bucket: Bucket) -> bool:
        return self._round(bucket.length) != bucket.length

    def _around(self, size: Bucket, full_rows: int) -> Bucket:
        """The largest bucket decides the memory, so a long batch replays a smaller one in turns."""
        length = self._round(size.length)
        positions = max(_ENOUGH_POSITIONS, full_rows * self._longest // 4, length)
        most_rows = _power_of_two(positions // length + 1) // 2
        rows = min(_power_of_two(size.rows), most_rows)
        return size._replace(
            rows=min(rows, full_rows) if size.rows <= full_rows else rows, length=length
        )

    def _round(self, length: int) -> int:
        power = _power_of_two(max(length, _SHORTEST))
        between = max(power * 3 // 4, _SHORTEST)
        return min(between if length <= between else power, self._longest)


class BucketGraph(Graph):
    """Its spare rows repeat the first, which is valid input, unlike a row of padding."""

    def __init__(self, call: EagerCall, bucket: Bucket) -> None:
        """Tries the bucket with short rows of that call, which get much padding."""
        self._bucket, forward = bucket, call.forward
        sample = [self._short_rows(x) if type(x) is torch.Tensor else x for x in call.arguments]
        padded = [
            x.new_empty((bucket.rows, bucket.length, *x.shape[2:]))
            if type(x) is torch.Tensor
            else x
            for x in sample
        ]
        rows, length = self._write(padded, sample)
        with call.memory.preserved():
            try:
                forward.run(padded)
                args, kwargs = pytree.tree_unflatten(sample, forward.structure)
                alone = EagerCall(forward, args, kwargs, call.memory)
            except CallInterrupted:
                raise
            except Exception as error:
                raise UncapturableError(
                    f"with the arguments of a bucket it raised {error!r}"
                ) from error
            super().__init__(forward, padded, call.memory.storages)
            expected, _ = flatten_result(alone.result)
            if len(expected) != len(self.results):
                raise UncapturableError("its results differ in number between lengths")
            # For each result: whether each dimension after the rows has the length.
            self._layouts = [
                self._layout(short, full, rows, length)
                for short, full in zip(expected, self.results, strict=True)
            ]
            if alone.find_difference(self):
                raise UncapturableError("padding to a bucket changes its answer")

    def _short_rows(self, tensor: Any) -> Any:
        """They leave spare rows, which show whether the module treats each row by itself."""
        rows, length = tensor[: 2 if self._bucket.rows > 2 else 1], max(self._bucket.length // 2, 1)
        return (rows[:, -length:] if self._bucket.is_left else rows[:, :length]).clone()

    def _layout(self, short: Any, full: Any, rows: int, length: int) -> list[bool]:
        if type(full) is not torch.Tensor:
            return []
        sizes = list(zip(getattr(short, "shape", ()), full.shape, strict=False))
        layout = [few != many for few, many in sizes[1:]]
        is_known = all(
            few == many or (few, many) == (length, self._bucket.length) for few, many in sizes[1:]
        )
        if sizes[:1] != [(rows, self._bucket.rows)] or short.ndim != full.ndim or not is_known:
            raise UncapturableError("a result cannot be cut back from a bucket's rows and length")
        return layout

    def _write(self, into: list[Any], arguments: list[Any]) -> tuple[int, int]:
        """Returns the rows and the length of `arguments`."""
        pairs = [(a, b) for a, b in zip(into, arguments, strict=True) if type(a) is torch.Tensor]
        rows, length = pairs[0][1].shape[:2]
        positions = self._bucket.positions(length)
        for (fixed, given), fill in zip(pairs, self._bucket.fills, strict=True):
            if length < self._bucket.length:
                fixed.fill_(float(fill))
            fixed[:rows, positions] = given
            if rows < self._bucket.rows:
                fixed[rows:, positions] = given[:1]
        return rows, length

    def _replay_rows(self, arguments: list[Any]) -> list[Any]:
        rows, length = self._write(self.arguments, arguments)
        self.graph.replay()
        cuts = {True: self._bucket.positions(length), False: slice(None)}
        return [
            result[(slice(rows), *map(cuts.get, layout))].clone()
            if type(result) is torch.Tensor
            else result
            for result, layout in zip(self.results, self._layouts, strict=True)
        ]

    def _replay_on_own_stream(self, arguments: list[Any]) -> list[Any]:
        rows, step = next(len(x) for x in arguments if type(x) is torch.Tensor), self._bucket.rows
        parts = [
            self._replay_rows(
                [x[at : at + step] if type(x) is torch.Tensor else x for x in arguments]
            )
            for at in range(0, rows, step)
        ]
        return [
            torch.cat(each) if len(each) > 1 and type(each[0]) is torch.Tensor else each[0]
            for each in zip(*parts, strict=True)
        ]
