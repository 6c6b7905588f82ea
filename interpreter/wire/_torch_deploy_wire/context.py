"""What code can ask about the interpreter that it runs in."""

import importlib
from collections.abc import Callable
from typing import Any, Literal

# None outside an embedded interpreter.
index: int | None = None
device = "cpu"
# What the host knows this interpreter by. Unlike the index, no other has had it.
member_id = 0
# Set while a factory runs.
load_shared: Callable[[str, Callable[[], Any], bool], Any] | None = None


class AllModels:
    """Stands for every model in this interpreter, wherever code keeps it.

    If a replica holds one, share="parameters" and memory() look at all of them.
    """


def share_models(cuda_graphs: bool = False) -> tuple[int, int]:
    """Shares the parameters of all the models in this interpreter, and of those loaded later.

    They are shared with every interpreter of the process that has equal ones. Call it on any thread
    and at any moment. Returns the bytes of this interpreter's tensors that others can use too, and
    the bytes that are private. In a plain Python process it does nothing, and returns (0, 0).

    With `cuda_graphs`, the outermost modules on a GPU then replay as CUDA graphs, wherever autograd
    is off. That holds for later models too.
    """
    if index is None:
        return 0, 0
    sharing = importlib.import_module("_torch_deploy_guest.replicas.all_models")
    counts: tuple[int, int] = sharing.share_all_models(cuda_graphs)
    return counts


def interpreter_index() -> int | None:
    """This interpreter's place in its pool, or None in a plain Python process."""
    return index


def current_device() -> str:
    """The device that the pool gave this interpreter, such as "cpu" or "cuda:0"."""
    return device


def shared(key: str, loader: Callable[[], Any], *, scope: Literal["pool"] | None = None) -> Any:
    """Inside a factory: runs `loader` once, and gives every interpreter its tensors or its error.

    `loader` returns tensors, also inside containers. A write to one stays private. A key is for one
    `replicate` and one device. With scope="pool" it is for all the pool's objects, for as long as
    one of them uses it. In a plain Python process this just calls `loader`.
    """
    if scope not in (None, "pool"):
        raise ValueError(f'Unknown scope {scope!r}. Choose "pool" or None.')
    if load_shared:
        return load_shared(key, loader, scope == "pool")
    if index is None:
        return loader()
    raise RuntimeError("torch_deploy.shared works only while a factory of `replicate` runs.")
