"""Decides for each call of a module whether it runs eagerly, is captured, or replays a graph."""

import contextlib
import contextvars
import logging
import operator
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import torch
from _torch_deploy_native import ask_host
from _torch_deploy_wire import context
from torch.utils import _pytree as pytree

from _torch_deploy_guest.calls import padding
from _torch_deploy_guest.devices.chosen import device
from _torch_deploy_guest.replicas.graph_buckets import Bucket, BucketGraph, Buckets
from _torch_deploy_guest.replicas.graph_checks import EagerCall, ModuleMemory
from _torch_deploy_guest.replicas.graphs import Forward, Graph, UncapturableError, cloned, describe
from _torch_deploy_guest.replicas.python_state import State
from _torch_deploy_guest.replicas.stand_ins import MOST_CHANGES, StandIn, Watched

# For each module. A graph holds memory, and callers may send any number of shapes.
MAX_GRAPHS = 128
# One in this many replays is compared with the eager call, for what the Python state does not show.
# It is a prime, so that calls of a few shapes in rotation all get their turn.
REPLAYS_PER_CHECK = 101
# Set during a call that a Replayer runs as a whole. The modules that it calls then simply run.
_is_inside = contextvars.ContextVar("is_inside", default=False)
_log = logging.getLogger("torch_deploy")


class _Signature(NamedTuple):
    """All that a graph fixes."""

    state: State
    bucket: Bucket | None
    call: Hashable


class Replayer(StandIn):
    """Stands in for a module's forward.

    The first two calls of a signature run eagerly. The second is then captured, and compared.
    """

    def __init__(self, watched: Watched, has_parts: bool, keeps_autograd: bool) -> None:
        """`has_parts` if modules within it have a Replayer, which can take over."""
        super().__init__(watched.module.forward)
        self._module, self._watch, self._lock = watched
        self._has_parts, self._keeps_autograd = has_parts, keeps_autograd
        self._buckets = Buckets(self._module)
        self._seen: set[_Signature] = set()
        # None for those that cannot be captured.
        self._graphs: dict[_Signature, Graph | None] = {}
        self._reasons_given: set[str] = set()
        self._last_state: State | None = None
        self._changes = 0
        # Interpreters replay at the same pace, and must not all stop for a check at once.
        self._replays = 3 * (context.index or 0)
        self._has_handed_over = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_transforming() or _is_inside.get():
            return self.method(*args, **kwargs)
        needs_autograd = self._keeps_autograd and torch.is_grad_enabled()
        if not needs_autograd and (
            self._has_handed_over or torch.cuda.is_current_stream_capturing()
        ):
            return self._run_eagerly(args, kwargs)
        token = _is_inside.set(True)
        try:
            if needs_autograd:
                self._say_why("autograd is on. If you need no gradient, use torch.no_grad()")
                return self.method(*args, **kwargs)
            return self._call(args, kwargs)
        finally:
            _is_inside.reset(token)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments, structure = pytree.tree_flatten((args, kwargs))
        forward, rounding = Forward(self._module, self.method, structure), padding.rounding.get()
        pad, full_rows, is_warm_up = rounding or (None, 1, False)
        size = self._buckets.size_of(pad, args, kwargs, arguments)
        if is_warm_up:
            return self._warm_up(forward, args, kwargs, size, full_rows)
        bucket = size and self._buckets.around(size, full_rows)
        with self._lock:
            signature = None if size and not bucket else self._signature(forward, arguments, bucket)
            if signature and signature not in self._graphs:
                signature = self._larger_or_same(signature)
            if signature and (graph := self._checked_graph(signature, forward, arguments)):
                _count_call(b"replayed")
                return pytree.tree_unflatten(graph.replay(arguments), graph.result_structure)
            is_candidate = signature is not None and signature not in self._graphs
            if signature and is_candidate and self._is_due(signature):
                call = self._run_to_repeat(forward, args, kwargs)
                self._capture(signature, call, is_like_call=True)
                _count_call(b"replayed" if self._graphs.get(signature) else b"eager")
                device.free_cached_memory()  # of the eager calls
                return call.result
        _count_call(b"eager")
        if not (signature and is_candidate):
            return self._run_eagerly(args, kwargs, size)
        # A write to an argument may show only now, if the second call writes the same again.
        call = EagerCall(forward, args, kwargs, ModuleMemory([]))
        with self._lock, self._giving_up_on(signature):
            call.check_repeatable()
        return call.result

    def _run_eagerly(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], size: Bucket | None = None
    ) -> Any:
        with torch.no_grad():
            result = self.method(*args, **kwargs)
        if size:
            self._buckets.note_accepted(size)
        return result

    def _run_to_repeat(self, forward: Forward, args: Any, kwargs: Any) -> EagerCall:
        return EagerCall(forward, args, kwargs, ModuleMemory(self._watch.tensors()))

    def _warm_up(
        self, forward: Forward, args: Any, kwargs: Any, size: Bucket | None, full_rows: int
    ) -> Any:
        with self._lock:
            if not self._signature(forward, pytree.tree_leaves((args, kwargs)), size):
                return self._run_eagerly(args, kwargs, size)
            call = self._run_to_repeat(forward, args, kwargs)
            if size:
                self._buckets.note_accepted(size)
            # A first call may set the module up, so the graphs are for the state that it has left.
            for bucket in self._buckets.up_to(size, full_rows) if size else [None]:
                signature = self._signature(forward, call.arguments, bucket)
                if signature and signature not in self._graphs and self._make_room(signature):
                    self._capture(signature, call, is_like_call=not bucket)
        device.free_cached_memory()
        return call.result

    def _larger_or_same(self, wanted: _Signature) -> _Signature:
        """A capture stalls the interpreter, so a larger bucket's graph serves where it can."""
        found = [
            (each.bucket.rows * each.bucket.length, each)
            for each, graph in self._graphs.items()
            if graph and each.bucket and wanted.bucket and each.bucket.can_serve_for(wanted.bucket)
            if (each.state, each.call) == (wanted.state, wanted.call)
        ]
        return min(found, key=operator.itemgetter(0))[1] if found else wanted

    def _checked_graph(
        self, signature: _Signature, forward: Forward, arguments: list[Any]
    ) -> Graph | None:
        if not (graph := self._graphs.get(signature)):
            return None
        if graph.memory.have_changed():
            del self._graphs[signature]
            return None
        self._replays += 1
        if self._replays % REPLAYS_PER_CHECK:
            return graph
        # A bucket's rows are independent, and a whole batch would take much memory eagerly.
        rows = [x[-2:] if signature.bucket and type(x) is torch.Tensor else x for x in arguments]
        args, kwargs = pytree.tree_unflatten(cloned(rows), forward.structure)
        memory = ModuleMemory(self._watch.tensors())
        with memory.preserved(graph):
            self._check(signature, graph, EagerCall(forward, args, kwargs, memory))
        return self._graphs[signature]

    @contextlib.contextmanager
    def _giving_up_on(self, signature: _Signature) -> Iterator[None]:
        """After an UncapturableError, the calls with that signature run eagerly."""
        try:
            yield
        except (UncapturableError, torch.OutOfMemoryError) as error:
            if signature in self._graphs or len(self._graphs) < MAX_GRAPHS:
                self._graphs[signature] = None
            is_ours = type(error) is UncapturableError
            self._give_up(str(error) if is_ours else "the GPU is out of memory")

    def _give_up(self, reason: str) -> None:
        """While it has no graph, its parts take over, such as a detector's backbone."""
        if self._has_parts and not any(self._graphs.values()):
            self._has_handed_over = True
            _log.info("%s leaves CUDA graphs to its parts: %s", type(self._module).__name__, reason)
        else:
            self._say_why(reason)

    def _say_why(self, reason: str) -> None:
        if reason not in self._reasons_given:
            self._reasons_given.add(reason)
            _log.warning("%s runs without a CUDA graph: %s", type(self._module).__name__, reason)

    def _check(self, signature: _Signature, graph: Graph, call: EagerCall) -> None:
        difference, is_stale = None, True
        with self._giving_up_on(signature):
            call.check_repeatable()
            if not (difference := call.find_difference(graph)):
                return
            # If a new graph agrees with this one, nothing has changed. Rounding has flipped an
            # argmax, say, or this input shows that padding counts.
            fresh = self._new_graph(signature, call)
            if fresh.result_structure == graph.result_structure:
                is_stale = bool(call.compare(graph, call.repeat(graph), call.repeat(fresh)))
            if not is_stale:
                raise UncapturableError("its replay differs from the eager call")
        if is_stale:
            self._graphs = {key: None for key, each in self._graphs.items() if not each}
            raise RuntimeError(
                f"A CUDA graph of {type(self._module).__name__} no longer gives what its forward"
                f" does: {difference or 'that now changes an argument or a parameter'}. It depends"
                " on something that a replay cannot see, such as a global of an installed package,"
                f" so the last {REPLAYS_PER_CHECK} answers may be wrong. Its graphs are dropped."
            )

    def _signature(
        self, forward: Forward, arguments: list[Any], bucket: Bucket | None
    ) -> _Signature | None:
        try:
            described = [describe(each, "an argument", 2 if bucket else 0) for each in arguments]
        except UncapturableError as error:
            self._give_up(str(error))
            return None
        autocast = torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda")
        return _Signature(self._watch.current(), bucket, (*described, forward.structure, autocast))

    def _is_due(self, signature: _Signature) -> bool:
        is_known = signature in self._seen or signature.state == self._last_state
        self._changes, self._last_state = 0 if is_known else self._changes + 1, signature.state
        if signature in self._seen:
            return self._make_room(signature)
        if len(self._seen) >= 16 * MAX_GRAPHS:
            self._seen.clear()
        self._seen.add(signature)
        if self._changes >= MOST_CHANGES:
            self._give_up("its Python state is new at every call")
        return False

    def _capture(self, signature: _Signature, call: EagerCall, is_like_call: bool) -> None:
        """`is_like_call` if the signature is that of this call, and not of another bucket."""
        with self._giving_up_on(signature):
            call.check_repeatable()
            self._check_state(signature)
            graph = self._new_graph(signature, call)
            self._check_state(signature)
            if is_like_call and call.find_difference(graph):
                raise UncapturableError("its replay differs from the eager call")
            self._graphs[signature] = graph

    def _check_state(self, signature: _Signature) -> None:
        if self._watch.current() != signature.state:
            raise UncapturableError("its forward changes its Python state")

    def _new_graph(self, signature: _Signature, call: EagerCall) -> Graph:
        if signature.bucket:
            return BucketGraph(call, signature.bucket)
        return Graph(call.forward, call.arguments, call.memory.storages)

    def _make_room(self, new: _Signature) -> bool:
        if len(self._graphs) < MAX_GRAPHS:
            return True
        for old in self._graphs:
            if old.state != new.state or (old.bucket and self._buckets.is_outgrown(old.bucket)):
                del self._graphs[old]
                self._seen.discard(old)
                return True
        self._give_up(f"it has had {MAX_GRAPHS} other shapes of arguments")
        return False


def _count_call(how: bytes) -> None:
    ask_host("count_graph_call", how, (b"", [], []))


def _is_transforming() -> bool:
    """Compilers, tracers, vmap and forward derivatives must see what a replay would hide."""
    return bool(
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )
