"""One CUDA graph of a module's forward: its capture, and its replay."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from _torch_deploy_wire import storages
from _torch_deploy_wire.interruptions import CallInterrupted
from torch.utils import _pytree as pytree

from _torch_deploy_guest.devices.chosen import device
from _torch_deploy_guest.replicas.graph_recording import capturing
from _torch_deploy_guest.replicas.graph_results import flatten_result
from _torch_deploy_guest.replicas.live_objects import is_dense, live_instances
from _torch_deploy_guest.torch_patches import graph_capture

_CONSTANTS = (type(None), bool, int, float, str, bytes, torch.dtype, torch.device)
# The interpreter's graphs on a GPU have one pool of memory, so one replay is queued at a time.
_replay_lock = threading.RLock()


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
            return flatten_result(self.function(*args, **kwargs))


def is_constant(value: Any) -> bool:
    return type(value) in _CONSTANTS or issubclass(type(value), type)


def describe(leaf: Any, role: str, free_dimensions: int = 0) -> tuple[Any, ...]:
    """What a graph fixes of an argument or a result."""
    if is_constant(leaf):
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
    alias = leaf.new_empty(0).set_(storage, leaf.storage_offset(), leaf.shape, leaf.stride())
    alias = alias.conj() if leaf.is_conj() else alias
    return torch._neg_view(alias) if leaf.is_neg() else alias


def _live_storages() -> set[Any]:
    """Those on a GPU that own their memory. Any other may point to what has been freed."""
    with torch._C.DisableTorchFunction():
        on_gpu = (each for each in live_instances(torch.Tensor) if each.is_cuda)
        found = {each.untyped_storage() for each in on_gpu if is_dense(each)}
    fields = zip(found, map(storages.fields_of, found), strict=True)
    return {storage for storage, each in fields if each.owner_1 and each.owner_2}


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

    The interpreter's other graphs use the same memory, even that of its arguments and results. So
    a replay writes all of the arguments, and copies the results at once. All replays run on the
    interpreter's own stream, which keeps them apart.

    Run the forward with such arguments just before: whatever it caches must not lie in the pool.
    """

    def __init__(self, forward: Forward, arguments: list[Any], held: set[Any]) -> None:
        """`held` are the storages in the module's state. Another state gets another graph."""
        self.gpu = _only_gpu(forward.module, [x for x in arguments if type(x) is torch.Tensor])
        self.tolerance = _rounding_tolerance(forward.module)
        alive = _live_storages() - held
        try:
            fixed, results = self._capture(forward, arguments, draws=False)
        except UncapturableError as error:
            if "generator" not in str(error):  # torch's complaint about the spare
                raise
            fixed, results = self._capture(forward, arguments, draws=True)
        if any(each._version for each in fixed if type(each) is torch.Tensor):
            raise UncapturableError("it changes an argument in place")
        for result in results:
            describe(result, "a result")
        # All else that it uses outside its pool, which a cache, say, might otherwise free.
        self.memory = storages.Addresses([s for s in alive if graph_capture.uses(self.graph, s)])
        graph_capture.stop_watching_weights(self.graph)
        with torch.inference_mode(False):  # A replay may be outside that mode.
            self.arguments, self.results = list(map(_aliased, fixed)), list(map(_aliased, results))

    def _capture(
        self, forward: Forward, arguments: list[Any], draws: bool
    ) -> tuple[list[Any], list[Any]]:
        """Returns the graph's arguments and results. `draws` lets it draw random numbers."""
        self.graph, self.draws = torch.cuda.CUDAGraph(), draws
        # Cached casts of the weights would not outlive the caller's autocast.
        autocast = torch.autocast("cuda", enabled=torch.is_autocast_enabled(), cache_enabled=False)
        try:
            with autocast, capturing(self.graph, self.gpu, draws):
                with torch.inference_mode(False):  # so that they count their changes
                    fixed = [
                        torch.empty_like(x) if type(x) is torch.Tensor else x for x in arguments
                    ]
                results, self.result_structure = forward.run(fixed)
        except CallInterrupted:
            raise
        except Exception as error:
            raise UncapturableError(f"its capture failed with {error!r}") from error
        return fixed, results

    def replay(self, arguments: list[Any]) -> list[Any]:
        """Returns the results flat."""
        current, own = torch.cuda.current_stream(self.gpu), device.own_stream(self.gpu)
        if current == own:
            with _replay_lock:
                return self._replay_on_own_stream(arguments)
        own.wait_stream(current)
        with _replay_lock, torch.cuda.stream(own):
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
