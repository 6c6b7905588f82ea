"""replicate's option cuda_graphs: a replica's modules replay their forward as CUDA graphs."""

import functools
import logging
import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from _torch_deploy_native import ask_host
from torch.utils import _pytree as pytree

from _torch_deploy_guest.calls import padding
from _torch_deploy_guest.calls.parameters import Parameters
from _torch_deploy_guest.devices.chosen import device
from _torch_deploy_guest.replicas.graph_buckets import Bucket, BucketGraph, Buckets
from _torch_deploy_guest.replicas.graphs import Forward, Graph, UncapturableError, describe
from _torch_deploy_guest.replicas.inventory import walk
from _torch_deploy_guest.replicas.python_state import State, StateWatch

# For each module. A graph holds memory, and callers may send any number of shapes.
MAX_GRAPHS = 128
# After this many calls in a row that each met a new state, the log says why nothing replays.
_MOST_CHANGES = 16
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
    """For each signature, the first call runs as ever, and the second is captured."""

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
        self._changes = 0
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
            result = self._run_eagerly(args, kwargs, size)
            for bucket in self._buckets.up_to(size, rounding.rows) if size else [None]:
                self._graph_for(forward, arguments, bucket, is_warm_up=True)
            device.free_cached_memory()
            return result
        with self._lock:
            graph = None
            if not (rounding and size):
                graph = self._graph_for(forward, arguments, None)
            elif bucket := self._buckets.around(size, rounding.rows):
                graph = self._graph_for(forward, arguments, bucket)
            ask_host("count_graph_call", b"replayed" if graph else b"eager", (b"", [], []))
            if graph:
                return graph.replay(arguments)
        return self._run_eagerly(args, kwargs, size)

    def _run_eagerly(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], size: Bucket | None = None
    ) -> Any:
        with torch.no_grad():
            result = self._forward(*args, **kwargs)
        if size:
            self._buckets.note_accepted(size)
        return result

    def _graph_for(
        self,
        forward: Forward,
        arguments: list[Any],
        bucket: Bucket | None,
        is_warm_up: bool = False,
    ) -> Graph | None:
        try:
            with self._lock:
                signature = self._signature(forward, arguments, bucket)
                if signature not in self._graphs and self._is_due(signature, is_warm_up):
                    self._capture(signature, forward, arguments)
                    if not is_warm_up:
                        device.free_cached_memory()  # of the first call
                return self._graphs.get(signature)
        except UncapturableError as reason:
            if str(reason) not in self._reasons_given:
                self._reasons_given.add(str(reason))
                _log.warning(
                    "%s runs without a CUDA graph: %s", type(self._module).__name__, reason
                )
            if not bucket and not any(self._graphs.values()):
                self._hand_over()
            return None

    def _hand_over(self) -> None:
        """To its few large parts, such as a detector's backbone. Each keeps memory of its own."""
        smallest = max(_SMALLEST_PART, _size_of(self._module) / 4)
        for part in self._module.children():
            if _size_of(part) >= smallest and not isinstance(part, _NO_PARTS):
                _start_replaying(part, is_part=True)
                self._has_handed_over = True

    def _signature(
        self, forward: Forward, arguments: list[Any], bucket: Bucket | None
    ) -> _Signature:
        described = (describe(each, "an argument", 2 if bucket else 0) for each in arguments)
        autocast = torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda")
        call = (*described, forward.structure, autocast)
        return _Signature(self._watch.current(), bucket, call)

    def _is_due(self, signature: _Signature, is_warm_up: bool) -> bool:
        is_known = signature in self._seen or signature.state == self._last_state
        self._changes, self._last_state = 0 if is_known else self._changes + 1, signature.state
        if is_warm_up or signature in self._seen:
            return True
        if len(self._seen) >= 16 * MAX_GRAPHS:
            self._seen.clear()
        self._seen.add(signature)
        if self._changes >= _MOST_CHANGES:
            raise UncapturableError("its Python state is new at every call")
        return False

    def _capture(self, signature: _Signature, forward: Forward, arguments: list[Any]) -> None:
        if len(self._graphs) >= MAX_GRAPHS:
            self._drop_outdated(signature.state)
        pools = (each.graph.pool() for each in self._graphs.values() if each)
        pool = next(pools, None) or torch.cuda.graph_pool_handle()
        try:
            if signature.bucket:
                graph: Graph = BucketGraph(forward, arguments, pool, signature.bucket)
            else:
                graph = Graph(forward, arguments, pool)
            if self._watch.current() != signature.state:
                raise UncapturableError("its forward changes its Python state")
        except UncapturableError:
            self._graphs[signature] = None
            raise
        self._graphs[signature] = graph

    def _drop_outdated(self, state: State) -> None:
        for old in self._graphs:
            if old.state != state or (old.bucket and self._buckets.is_outgrown(old.bucket)):
                del self._graphs[old]
                self._seen.discard(old)
                return
        raise UncapturableError(f"it has had {MAX_GRAPHS} other shapes of arguments")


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
