"""One CUDA graph of a module's forward: its capture, and its replay."""

import _thread
import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from _torch_deploy_wire import storages
from _torch_deploy_wire.interruptions import CallInterrupted
from torch.utils import _pytree as pytree

from _torch_deploy_guest.devices.chosen import device
from _torch_deploy_guest.replicas.live_objects import is_dense, live_instances
from _torch_deploy_guest.torch_patches import graph_capture

_CONSTANTS = (type(None), bool, int, float, str, bytes, torch.dtype, torch.device)
# The interpreter has one stream for captures. A forward may wait for a thread that wants it too.
_capture_lock = threading.Lock()
_SECONDS_TO_WAIT_FOR_LOCK = 10


class UncapturableError(Exception):
    pass


class Forward(NamedTuple):
    """A module's own forward, for arguments that are nested in one way."""

    module: torch.nn.Module
    function: Callable[..., Any]
    structure: Any

    def run(self, arguments: list[Any]) -> tuple[list[Any], Any]:
        """Takes the arguments flat, and returns the results flat with their structure."""
        args, kwargs = pytree.tree_unflatten(arguments, self.structure)
        with torch.no_grad():
            results, structure = pytree.tree_flatten(self.function(*args, **kwargs))
        return results, structure


def describe(leaf: Any, role: str, free_dimensions: int = 0) -> tuple[Any, ...]:
    """What a graph fixes of an argument or a result."""
    if type(leaf) in _CONSTANTS:
        return type(leaf), repr(leaf)  # which tells 0.0 from -0.0
    if type(leaf) is not torch.Tensor or leaf.layout is not torch.strided or leaf.is_nested:
        raise UncapturableError(
            f"{role} is a {type(leaf).__name__}, not a dense tensor or a constant"
        )
    if not leaf.is_cuda or leaf.requires_grad:
        raise UncapturableError(f"{role} is not on the GPU, or requires a gradient")
    strides = None if free_dimensions else leaf.stride()
    return leaf.shape[free_dimensions:], strides, leaf.dtype, leaf.device


def cloned(leaves: list[Any]) -> list[Any]:
    return [leaf.clone() if type(leaf) is torch.Tensor else leaf for leaf in leaves]


def _aliased(leaf: Any) -> Any:
    """The same memory, which goes back to its pool all the same once `leaf` is dropped."""
    if type(leaf) is not torch.Tensor:
        return leaf
    storage = storages.unowned(torch, leaf.untyped_storage())
    storage._torch_deploy_is_in_graph = True
    alias = leaf.new_empty(0).set_(storage, leaf.storage_offset(), leaf.shape, leaf.stride())
    alias = alias.conj() if leaf.is_conj() else alias
    return torch._neg_view(alias) if leaf.is_neg() else alias


@contextlib.contextmanager
def _refusing_waits() -> Iterator[None]:
    """A wait for the GPU then raises before it reaches CUDA, where it would ruin the capture.

    torch's mode is for all threads, so beside other threads the capture has to be ruined.
    """
    previous = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode may miss some
        torch.cuda.set_sync_debug_mode(previous if _thread._count() else "error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous)


@contextlib.contextmanager
def _filling_scalars() -> Iterator[None]:
    """torch.tensor(0.0, device=gpu) copies and waits, so a graph cannot hold it. Masks use it."""
    stock = torch.tensor

    def tensor(data: Any, **options: Any) -> Any:
        is_scalar = type(data) in (bool, int, float)
        return torch.full((), data, **options) if is_scalar else stock(data, **options)

    torch.tensor = tensor
    try:
        yield
    finally:
        torch.tensor = stock


@contextlib.contextmanager
def _capturing(graph: Any, pool: Any, gpu: int) -> Iterator[None]:
    if not _capture_lock.acquire(timeout=_SECONDS_TO_WAIT_FOR_LOCK):
        raise UncapturableError("another thread is capturing")
    try:
        with torch.cuda.device(gpu), torch.cuda.stream(device.own_stream(gpu)):
            graph.capture_begin(pool)
            try:
                with _refusing_waits(), _filling_scalars():
                    yield
                graph.capture_end()
            except BaseException:
                graph_capture.abandon(graph)
                raise
    finally:
        _capture_lock.release()


def _live_storages() -> set[Any]:
    """Those on a GPU, but not the aliases of graphs' pools."""
    with torch._C.DisableTorchFunction():
        on_gpu = (each for each in live_instances(torch.Tensor) if each.is_cuda)
        found = {each.untyped_storage() for each in on_gpu if is_dense(each)}
    return {each for each in found if not hasattr(each, "_torch_deploy_is_in_graph")}


def _rounding_tolerance(module: torch.nn.Module) -> float:
    """Wide enough for other kernels' rounding, as a share of a result's largest value."""
    dtypes = {each.dtype for each in module.parameters() if each.is_floating_point()}
    if torch.is_autocast_enabled():
        dtypes.add(torch.get_autocast_dtype("cuda"))
    return float(max([0.005, *(32 * torch.finfo(dtype).eps for dtype in dtypes)]))


def _only_gpu(module: torch.nn.Module, arguments: list[Any]) -> int:
    """A graph holds the kernels of one GPU, and its replay would silently leave out the rest."""
    tensors = (*arguments, *module.parameters(), *module.buffers())
    gpus = {tensor.device.index for tensor in tensors if tensor.is_cuda}
    if len(gpus) > 1:
        raise UncapturableError("its tensors are on several GPUs")
    return int(gpus.pop() if gpus else torch.cuda.current_device())


class Graph:
    """It is for arguments of just the shapes that it was captured with.

    The other graphs of its pool use the same memory, even that of its arguments and results. So a
    replay writes all of the arguments, and copies the results at once. All replays run on the
    interpreter's own stream, which keeps them apart.

    Run the forward with such arguments just before: whatever it caches must not lie in the pool.
    """

    def __init__(self, forward: Forward, arguments: list[Any], pool: Any, held: set[Any]) -> None:
        """`held` are the storages in the module's state. Another state gets another graph."""
        self._gpu = _only_gpu(forward.module, [x for x in arguments if type(x) is torch.Tensor])
        self.graph = torch.cuda.CUDAGraph()
        self.tolerance = _rounding_tolerance(forward.module)
        alive = _live_storages() - held
        # Cached casts of the weights would not outlive the caller's autocast.
        autocast = torch.autocast("cuda", enabled=torch.is_autocast_enabled(), cache_enabled=False)
        try:
            with autocast, _capturing(self.graph, pool, self._gpu):
                with torch.inference_mode(False):  # so that they count their changes
                    fixed = [
                        torch.empty_like(x) if type(x) is torch.Tensor else x for x in arguments
                    ]
                results, self.result_structure = forward.run(fixed)
        except CallInterrupted:
            raise
        except Exception as error:
            raise UncapturableError(f"its capture failed with {error!r}") from error
        if any(each._version for each in fixed if type(each) is torch.Tensor):
            raise UncapturableError("it changes an argument in place")
        for result in results:
            describe(result, "a result")
        # All else that it uses outside its pool, which a cache, say, might otherwise free.
        self.memory = storages.Addresses([s for s in alive if graph_capture.uses(self.graph, s)])
        graph_capture.stop_watching_weights(self.graph)
        with torch.inference_mode(False):  # A replay may be outside that mode.
            self.arguments, self.results = list(map(_aliased, fixed)), list(map(_aliased, results))

    def replay(self, arguments: list[Any]) -> list[Any]:
        """Returns the results flat."""
        current, own = torch.cuda.current_stream(self._gpu), device.own_stream(self._gpu)
        if current == own:
            return self._replay_on_own_stream(arguments)
        own.wait_stream(current)
        with torch.cuda.stream(own):
            results = self._replay_on_own_stream(arguments)
        current.wait_stream(own)
        for result in results:
            if type(result) is torch.Tensor:
                result.record_stream(current)
        return results

    def _replay_on_own_stream(self, arguments: list[Any]) -> list[Any]:
        for fixed, given in zip(self.arguments, arguments, strict=True):
            if type(fixed) is torch.Tensor:
                fixed.copy_(given)
        self.graph.replay()
        return cloned(self.results)
