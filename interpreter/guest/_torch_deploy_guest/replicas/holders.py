"""Tells who is using a weight, so that its memory is changed only while nothing could notice.

An operator that runs on another thread has let go of the GIL, and has the weight's address. But it
also holds a reference, in Python or in C++. So the counts of references tell of it.
"""

import _thread
import collections
import contextlib
import functools
import itertools
import operator
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from _torch_deploy_guest.replicas.live_objects import is_dense, live_instances

# A function written in C that keeps the GIL. A true result means that it has failed.
Step = Callable[[], Any]
_ROUNDS, _SECONDS_BETWEEN_ROUNDS = 25, 0.02


class Weight:
    """A storage, and tensors that lie on it."""

    def __init__(self, storage: Any, tensors: list[Any]) -> None:
        self.storage, self.tensors = storage, tensors
        self._versioned = [tensor for tensor in tensors if not tensor.is_inference()]
        self._counts: list[int] = []

    def _read_counts(self) -> Iterator[int]:
        """Lazily, and with no Python in between."""
        native = sys.modules["torch"]._C
        return itertools.chain(
            map(native._storage_Use_Count, [self.storage._cdata]),
            map(native.TensorBase._use_count, self.tensors),
            map(sys.getrefcount, self.tensors),
            map(operator.attrgetter("_version"), self._versioned),
        )

    def note_counts(self) -> None:
        self._counts = list(self._read_counts())

    def change(self, steps: Iterable[Step] = ()) -> bool:
        """Runs the steps, unless an operator has begun or ended since note_counts.

        No other thread gets the GIL between the check and the last step.
        """
        has_changed = functools.partial(any, map(operator.ne, self._read_counts(), self._counts))
        in_order: list[Any] = [has_changed, *steps]
        return not any(map(operator.call, in_order))

    def has_unknown_holder(self, by_torch: collections.Counter[int]) -> bool:
        """As of note_counts. For a weight of a Census, which has all of its tensors."""
        of_storage, *of_tensors = self._counts[: 1 + len(self.tensors)]
        known = (1 + by_torch[each] for each in map(id, self.tensors))
        return of_storage > 1 + len(self.tensors) or any(map(operator.gt, of_tensors, known))


def change_each(weights: list[Weight], change: Callable[[Weight], bool]) -> list[Weight]:
    """Tries again for a while if other threads run. Returns those for which `change` failed."""
    has_threads = _thread._count() > 0
    # A subclass's Python code would let other threads run.
    with sys.modules["torch"]._C.DisableTorchFunction():
        for _ in range(_ROUNDS if has_threads else 1):
            for weight in weights:
                weight.note_counts()
            if has_threads and weights:
                time.sleep(_SECONDS_BETWEEN_ROUNDS)
            weights = [weight for weight in weights if not (weight.change() and change(weight))]
    return weights


class Census:
    """All of the interpreter's tensors, and the references that torch is known to have to them.

    Torch's own holders read the address anew at each use. Any other may have kept it: a DLPack
    capsule, an extension, or an operator that is running.
    """

    def __init__(self) -> None:
        torch = sys.modules["torch"]
        found = live_instances(torch.Tensor, torch.jit.RecursiveScriptModule)
        scripts = [each for each in found if issubclass(type(each), torch.nn.Module)]
        self._tensors = {id(each): each for each in found if issubclass(type(each), torch.Tensor)}
        self._pending = list(self._tensors.values())
        self._nodes: set[Any] = set()
        self.by_torch = collections.Counter[int]()
        self._on_storage = collections.defaultdict[Any, list[Any]](list)
        for script in scripts:
            self._add_held(script._parameters.values())
        with torch._C.DisableTorchFunction():
            for tensor in filter(is_dense, self._pending):
                self._on_storage[tensor.untyped_storage()].append(tensor)
                self._add_held([tensor._base])
                # torch refuses this for some views whose base has been written to.
                with contextlib.suppress(RuntimeError):
                    self._add_graph(tensor.grad_fn)

    def weight_on(self, storage: Any) -> Weight:
        return Weight(storage, self._on_storage[storage])

    def _add_held(self, tensors: Iterable[Any]) -> None:
        for tensor in tensors:
            if isinstance(tensor, sys.modules["torch"].Tensor):
                self.by_torch[id(tensor)] += 1
                if id(tensor) not in self._tensors:
                    self._tensors[id(tensor)] = tensor
                    self._pending.append(tensor)

    def _add_graph(self, root: Any) -> None:
        """A result that was kept with its autograd history holds every weight that went into it."""
        pending = [root]
        for node in pending:
            if node is None or node in self._nodes:
                continue
            self._nodes.add(node)
            pending += (each for each, _ in node.next_functions)
            self._add_held([getattr(node, "variable", None)])
            for name in _names_of_saved_tensors(node.__class__):
                with contextlib.suppress(RuntimeError):  # A backward pass has freed them.
                    saved = getattr(node, name)
                    self._add_held(x.data for x in (saved if type(saved) is tuple else [saved]))


@functools.cache
def _names_of_saved_tensors(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]
