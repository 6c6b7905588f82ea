"""replicate's option cuda_graphs: a replica's modules replay their forward as CUDA graphs."""

import contextlib
import functools
import logging
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from _torch_deploy_guest.devices.chosen import device
from _torch_deploy_guest.replicas.inventory import walk
from _torch_deploy_guest.torch_patches import graph_capture

# For each module. A graph holds memory, and callers may send any number of shapes.
MAX_GRAPHS = 64
_CONSTANTS = (type(None), bool, int, float, str, bytes, torch.dtype, torch.device)
_log = logging.getLogger("torch_deploy")


class _Uncapturable(Exception):
    pass


def _describe(leaf: Any, role: str) -> tuple[Any, ...]:
    """What a graph fixes of an argument or a result."""
    if type(leaf) in _CONSTANTS:
        return type(leaf), repr(leaf)  # which tells 0.0 from -0.0
    if type(leaf) is not torch.Tensor or leaf.layout is not torch.strided or leaf.is_nested:
        raise _Uncapturable(f"{role} is a {type(leaf).__name__}, not a dense tensor or a constant")
    if not leaf.is_cuda or leaf.requires_grad:
        raise _Uncapturable(f"{role} is not on the GPU, or requires a gradient")
    return leaf.shape, leaf.dtype, leaf.device


def _cloned(leaves: list[Any]) -> list[Any]:
    return [leaf.clone() if type(leaf) is torch.Tensor else leaf for leaf in leaves]


@contextlib.contextmanager
def _refusing_waits() -> Iterator[None]:
    """A wait for the GPU then raises before it reaches CUDA, where it would ruin the capture."""
    previous = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode may miss some
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous)


@contextlib.contextmanager
def _capturing(graph: Any, pool: Any, gpu: int) -> Iterator[None]:
    # On any other GPU than the interpreter's, the current stream is the one that cannot capture.
    with torch.cuda.device(gpu), torch.cuda.stream(device.own_stream(gpu)):
        graph.capture_begin(pool)
        try:
            with _refusing_waits():
                yield
        except BaseException:
            graph_capture.abandon(graph)
            raise
        graph.capture_end()


def _only_gpu(module: torch.nn.Module, arguments: list[Any]) -> int:
    """A graph holds the kernels of one GPU, and its replay would silently leave out the rest."""
    tensors = (*arguments, *module.parameters(), *module.buffers())
    gpus = {tensor.device.index for tensor in tensors if tensor.is_cuda}
    if len(gpus) > 1:
        raise _Uncapturable("its tensors are on several GPUs")
    return int(gpus.pop() if gpus else torch.cuda.current_device())


@dataclass
class _Graph:
    graph: Any
    arguments: list[Any]
    results: list[Any]
    result_structure: Any

    def replay(self, arguments: list[Any]) -> Any:
        for fixed, given in zip(self.arguments, arguments, strict=True):
            if type(fixed) is torch.Tensor:
                fixed.copy_(given)
        self.graph.replay()
        return pytree.tree_unflatten(_cloned(self.results), self.result_structure)


class _Replayer:
    """For each signature, the first call runs as ever, and the second is captured."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module, self._forward = module, module.forward
        self._lock = threading.RLock()
        self._seen: set[Hashable] = set()
        # None for those that cannot be captured.
        self._graphs: dict[Hashable, _Graph | None] = {}
        self._reasons_given: set[str] = set()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments, structure = pytree.tree_flatten((args, kwargs))
        with self._lock:
            try:
                graph = self._graph_for(arguments, structure)
            except _Uncapturable as reason:
                graph = None
                if str(reason) not in self._reasons_given:
                    self._reasons_given.add(str(reason))
                    name = type(self._module).__name__
                    _log.warning("%s runs without a CUDA graph: %s", name, reason)
            if graph:
                return graph.replay(arguments)
        with torch.no_grad():
            return self._forward(*args, **kwargs)

    def _graph_for(self, arguments: list[Any], structure: Any) -> _Graph | None:
        signature = (
            *(_describe(each, "an argument") for each in arguments),
            structure,
            self._module.training,
            torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda"),
        )
        if signature in self._graphs or torch.cuda.is_current_stream_capturing():
            return self._graphs.get(signature)
        if len(self._graphs) >= MAX_GRAPHS:
            raise _Uncapturable(f"it has had {MAX_GRAPHS} other shapes of arguments")
        if signature not in self._seen:
            if len(self._seen) >= 16 * MAX_GRAPHS:
                self._seen.clear()
            self._seen.add(signature)
            return None
        try:
            self._graphs[signature] = self._capture(arguments, structure)
        except _Uncapturable:
            self._graphs[signature] = None
            raise
        return self._graphs[signature]

    def _capture(self, arguments: list[Any], structure: Any) -> _Graph:
        with torch.inference_mode(False):  # so that the copies count their changes
            fixed = _cloned(arguments)
        tensors = [each for each in fixed if type(each) is torch.Tensor]
        versions = [tensor._version for tensor in tensors]
        args, kwargs = pytree.tree_unflatten(fixed, structure)
        gpu = _only_gpu(self._module, tensors)
        # They can share their memory, since each one's results are copied before the next runs.
        pools = [each.graph.pool() for each in self._graphs.values() if each]
        graph, pool = torch.cuda.CUDAGraph(), pools[0] if pools else torch.cuda.graph_pool_handle()
        # Cached casts of the weights would not outlive the caller's autocast.
        autocast = torch.autocast("cuda", enabled=torch.is_autocast_enabled(), cache_enabled=False)
        try:
            with torch.no_grad(), autocast, _capturing(graph, pool, gpu):
                results, result_structure = pytree.tree_flatten(self._forward(*args, **kwargs))
        except Exception as error:
            raise _Uncapturable(f"its capture failed with {error!r}") from error
        if versions != [tensor._version for tensor in tensors]:
            raise _Uncapturable("it changes an argument in place")
        for result in results:
            _describe(result, "a result")
        return _Graph(graph, fixed, results, result_structure)


def _replaying(module: torch.nn.Module) -> Callable[..., Any]:
    replayer = _Replayer(module)

    @functools.wraps(module.forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        return replayer.call(args, kwargs)

    return forward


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
            vars(module)["forward"] = _replaying(module)
