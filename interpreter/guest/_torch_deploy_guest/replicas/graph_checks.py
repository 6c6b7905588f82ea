"""Compares a graph's replay with the eager call, and leaves no trace of having run both."""

import contextlib
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from _torch_deploy_wire.storages import as_bytes
from torch.utils import _pytree as pytree

from _torch_deploy_guest.calls.comparing import Comparison
from _torch_deploy_guest.replicas.copy_on_write import is_copy_on_write
from _torch_deploy_guest.replicas.graph_results import flatten_result
from _torch_deploy_guest.replicas.graphs import Forward, Graph, UncapturableError, cloned, describe


class _Snapshot:
    def __init__(self, storages: Iterable[Any]) -> None:
        self._views = [as_bytes(each) for each in storages if each.nbytes()]
        self._saved = torch.cat(self._views) if self._views else None

    def restore(self) -> None:
        if self._saved is not None and not torch.cat(self._views).equal(self._saved):
            parts = self._saved.split(list(map(len, self._views)))
            for view, saved in zip(self._views, parts, strict=True):
                if not view.equal(saved):
                    view.copy_(saved)


class ModuleMemory:
    """The storages of a module's tensors on a GPU."""

    def __init__(self, tensors: list[Any]) -> None:
        on_gpu = [(each.untyped_storage(), each) for each in tensors if each.is_cuda]
        self.storages = {storage for storage, _ in on_gpu}
        # A write to a shared one moves it, which the module's state shows.
        on_gpu = [each for each in on_gpu if not is_copy_on_write(each[0])]
        # These are too large to save, so a forward that writes to one gets no graph.
        self.parameters = {s for s, each in on_gpu if isinstance(each, torch.nn.Parameter)}
        self.others = {storage for storage, _ in on_gpu} - self.parameters

    def sum_parameters(self) -> list[int]:
        words = (as_bytes(each) for each in self.parameters)
        sums = [each[: len(each) // 8 * 8].view(torch.int64).sum() for each in words]
        return list(torch.stack(sums).tolist()) if sums else []

    @contextlib.contextmanager
    def preserved(self, graph: Graph | None = None) -> Iterator[None]:
        """For a run that the caller has not asked for. It covers what `graph` uses too."""
        more = graph.memory.storages if graph else []
        others = self.others | {each for each in more if not is_copy_on_write(each)}
        snapshot = _Snapshot(others - self.parameters)
        # Otherwise whatever is drawn meanwhile is another thread's.
        generators = [torch.cuda.default_generators[graph.gpu]] if graph and graph.draws else []
        offsets = [generator.get_offset() for generator in generators]
        try:
            yield
        finally:
            snapshot.restore()
            for generator, offset in zip(generators, offsets, strict=True):
                generator.set_offset(offset)


class EagerCall:
    """Runs a call, and keeps what a graph needs in order to repeat it."""

    def __init__(self, forward: Forward, args: Any, kwargs: Any, memory: ModuleMemory) -> None:
        self.forward, self.memory, self._call = forward, memory, (args, kwargs)
        self._leaves = pytree.tree_leaves(self._call)
        # As they were before the call.
        self.arguments = cloned(self._leaves)
        self._forms = [describe(each, "an argument") for each in self._leaves]
        self._before, self._sums = _Snapshot(memory.others), memory.sum_parameters()
        with torch.no_grad():
            self.result = forward.function(*args, **kwargs)

    def check_repeatable(self) -> None:
        """Raises if the call has done something that its caller would miss in a replay."""
        leaves, structure = pytree.tree_flatten(self._call)
        if structure != self.forward.structure or any(map(operator.is_not, leaves, self._leaves)):
            raise UncapturableError("it changes a container among its arguments")
        forms = [describe(each, "an argument") for each in leaves]
        if forms != self._forms or not all(map(_have_equal_bytes, leaves, self.arguments)):
            raise UncapturableError("it changes an argument in place")
        if self.memory.sum_parameters() != self._sums:
            raise UncapturableError("it changes a parameter")

    def repeat(self, graph: Graph) -> list[Any]:
        with self.memory.preserved(graph):
            self._before.restore()
            return graph.replay(self.arguments)

    def find_difference(self, graph: Graph) -> str | None:
        wanted, structure = flatten_result(self.result)
        if structure != graph.result_structure:
            return "the result has another structure"
        return self.compare(graph, self.repeat(graph), wanted)

    def compare(self, graph: Graph, found: list[Any], wanted: list[Any]) -> str | None:
        comparison = Comparison(graph.tolerance)
        for at, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
            if _form_of(ours) != _form_of(theirs):
                return f"result {at} has another type, shape or value"
            if graph.draws or _have_equal_bytes(ours, theirs):
                continue
            if difference := comparison.find_difference(ours, theirs, place=f"result {at}"):
                return difference
        return None


def _form_of(leaf: Any) -> Any:
    return (leaf.shape, leaf.dtype, leaf.device) if isinstance(leaf, torch.Tensor) else repr(leaf)


def _have_equal_bytes(first: Any, second: Any) -> bool:
    """They have one form. Unlike a comparison of values, this takes NaN for equal to itself."""
    if not isinstance(first, torch.Tensor):
        return True
    flat = (each.resolve_conj().resolve_neg().flatten().contiguous() for each in (first, second))
    return bool(
        torch.equal(*(each.as_strided(each.shape, (1,)).view(torch.uint8) for each in flat))
    )
