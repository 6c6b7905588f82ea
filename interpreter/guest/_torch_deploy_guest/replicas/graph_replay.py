"""replicate's option cuda_graphs: a replica's modules replay their forward as CUDA graphs."""

import contextlib
import functools
import logging
import threading
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import torch
from _torch_deploy_native import ask_host
from torch.utils import _pytree as pytree

from _torch_deploy_guest.calls import padding
from _torch_deploy_guest.calls.parameters import Parameters
from _torch_deploy_guest.devices.chosen import device
from _torch_deploy_guest.replicas.graph_buckets import Bucket, BucketGraph, Buckets
from _torch_deploy_guest.replicas.graph_checks import EagerCall, ModuleMemory
from _torch_deploy_guest.replicas.graphs import Forward, Graph, UncapturableError, cloned, describe
from _torch_deploy_guest.replicas.inventory import walk
from _torch_deploy_guest.replicas.python_state import State, StateWatch

# For each module. A graph holds memory, and callers may send any number of shapes.
MAX_GRAPHS = 128
# After this many calls in a row that each met a new state, the log says why nothing replays.
_MOST_CHANGES = 16
# One in this many replays is compared with the eager call, for what the Python state does not show.
# It is a prime, so that calls of a few shapes in rotation all get their turn.
REPLAYS_PER_CHECK = 101
# A replay costs about as much as calling a few modules does.
_SMALLEST_PART = 16
# They have no forward, or may have none.
_NO_PARTS = torch.nn.ModuleList, torch.nn.ModuleDict, torch.jit.ScriptModule
_log = logging.getLogger("torch_deploy")


class _Signature(NamedTuple):
    """All that a graph fixes."""

    state: State
    bucket: Bucket | None
    call: Hashable


class _Replayer:
    """The first two calls of a signature run eagerly. The second is then captured, and compared."""

    def __init__(self, module: torch.nn.Module, is_part: bool) -> None:
        self._module, self._forward, self._is_part = module, module.forward, is_part
        self._lock = threading.RLock()
        self._watch = StateWatch(module, ignored=_Replayer)
        self._buckets = Buckets(Parameters(module))
        self._seen: set[_Signature] = set()
        # None for those that cannot be captured.
        self._graphs: dict[_Signature, Graph | None] = {}
        self._reasons_given: set[str] = set()
        self._last_state: State | None = None
        self._changes = self._replays = 0
        self._has_handed_over = False

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # The whole runs without autograd, so a part has it only where its caller needs it.
        if _is_transforming() or (self._is_part and torch.is_grad_enabled()):
            return self._forward(*args, **kwargs)
        if self._has_handed_over or torch.cuda.is_current_stream_capturing():
            return self._run_eagerly(args, kwargs)
        arguments, structure = pytree.tree_flatten((args, kwargs))
        forward, rounding = Forward(self._module, self._forward, structure), padding.rounding.get()
        size = rounding and self._buckets.size_of(rounding.pad, args, kwargs, arguments)
        if rounding and rounding.is_warm_up:
            return self._warm_up(forward, args, kwargs, size, rounding.rows)
        bucket = self._buckets.around(size, rounding.rows) if rounding and size else None
        with self._lock:
            signature = None if size and not bucket else self._signature(forward, arguments, bucket)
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
        with self._lock, self._giving_up(signature.bucket, signature):
            call.check_repeatable()
        return call.result

    def _run_eagerly(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], size: Bucket | None = None
    ) -> Any:
        with torch.no_grad():
            result = self._forward(*args, **kwargs)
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
                if signature and signature not in self._graphs:
                    self._capture(signature, call, is_like_call=not bucket)
        device.free_cached_memory()
        return call.result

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
        rows = [x[-1:] if signature.bucket and type(x) is torch.Tensor else x for x in arguments]
        args, kwargs = pytree.tree_unflatten(cloned(rows), forward.structure)
        memory = ModuleMemory(self._watch.tensors())
        with memory.preserved(graph.memory.storages):
            self._check(signature, graph, EagerCall(forward, args, kwargs, memory))
        return self._graphs[signature]

    @contextlib.contextmanager
    def _giving_up(self, bucket: Bucket | None, signature: _Signature | None) -> Iterator[None]:
        """After an UncapturableError, the calls with that signature run eagerly."""
        try:
            yield
        except (UncapturableError, torch.OutOfMemoryError) as reason:
            if signature and (signature in self._graphs or len(self._graphs) < MAX_GRAPHS):
                self._graphs[signature] = None
            text = str(reason) if type(reason) is UncapturableError else "the GPU is out of memory"
            if text not in self._reasons_given:
                self._reasons_given.add(text)
                _log.warning("%s runs without a CUDA graph: %s", type(self._module).__name__, text)
            if not bucket and not any(self._graphs.values()):
                self._hand_over()

    def _check(self, signature: _Signature, graph: Graph, call: EagerCall) -> None:
        difference, is_stale = None, True
        with self._giving_up(signature.bucket, signature):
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

    def _hand_over(self) -> None:
        """To its few large parts, such as a detector's backbone. Each keeps memory of its own."""
        smallest = max(_SMALLEST_PART, _size_of(self._module) / 4)
        for part in self._module.children():
            if _size_of(part) >= smallest and not isinstance(part, _NO_PARTS):
                _start_replaying(part, is_part=True)
                self._has_handed_over = True

    def _signature(
        self, forward: Forward, arguments: list[Any], bucket: Bucket | None
    ) -> _Signature | None:
        try:
            described = [describe(each, "an argument", 2 if bucket else 0) for each in arguments]
        except UncapturableError:
            with self._giving_up(bucket, None):
                raise
            return None
        autocast = torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda")
        return _Signature(self._watch.current(), bucket, (*described, forward.structure, autocast))

    def _is_due(self, signature: _Signature) -> bool:
        is_known = signature in self._seen or signature.state == self._last_state
        self._changes, self._last_state = 0 if is_known else self._changes + 1, signature.state
        with self._giving_up(signature.bucket, None):
            if signature in self._seen:
                self._make_room(signature.state)
                return True
            if len(self._seen) >= 16 * MAX_GRAPHS:
                self._seen.clear()
            self._seen.add(signature)
            if self._changes >= _MOST_CHANGES:
                raise UncapturableError("its Python state is new at every call")
        return False

    def _capture(self, signature: _Signature, call: EagerCall, is_like_call: bool) -> None:
        """`is_like_call` if the signature is that of this call, and not of another bucket."""
        with self._giving_up(signature.bucket, signature):
            self._make_room(signature.state)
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
        pools = (each.graph.pool() for each in self._graphs.values() if each)
        pool = next(pools, None) or torch.cuda.graph_pool_handle()
        if signature.bucket:
            return BucketGraph(call, pool, signature.bucket)
        return Graph(call.forward, call.arguments, pool, call.memory.storages)

    def _make_room(self, state: State) -> None:
        if len(self._graphs) < MAX_GRAPHS:
            return
        for old in self._graphs:
            if old.state != state or (old.bucket and self._buckets.is_outgrown(old.bucket)):
                del self._graphs[old]
                self._seen.discard(old)
                return
        raise UncapturableError(f"it has had {MAX_GRAPHS} other shapes of arguments")


def _count_call(how: bytes) -> None:
    ask_host("count_graph_call", how, (b"", [], []))


def _is_transforming() -> bool:
    """torch.compile, vmap and forward derivatives must see each operator, which a replay hides."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


def _size_of(module: torch.nn.Module) -> int:
    return len(list(module.modules()))


def _start_replaying(module: torch.nn.Module, is_part: bool = False) -> None:
    if hasattr(module.forward, "is_replayed"):
        return
    replayer = _Replayer(module, is_part)

    @functools.wraps(module.forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        return replayer.call(args, kwargs)

    vars(forward)["is_replayed"] = True
    vars(module)["forward"] = forward


def replay_modules(replica: Any) -> None:
    """Applies to the outermost modules: the replica itself, or those that it holds."""
    modules = [item for item in walk(replica) if issubclass(type(item), torch.nn.Module)]
    if not modules:
        raise ValueError(
            f"cuda_graphs needs a torch.nn.Module, and the {type(replica).__name__} that the"
            " factory returned neither is one nor holds one."
        )
    if device.name == "cpu":
        return
    inner = {id(child) for module in modules for child in module.children()}
    for module in modules:
        if id(module) not in inner:
            _start_replaying(module)
