"""Runs PyTorch code in many interpreters of one process, each with its own GIL."""

import importlib

from _torch_deploy_wire.context import (
    AllModels,
    current_device,
    interpreter_index,
    share_models,
    shared,
)
from _torch_deploy_wire.errors import (
    GuestError,
    InterpreterLost,
    PoolBroken,
    PoolClosed,
    PoolError,
    QueueFull,
)
from _torch_deploy_wire.interruptions import CallInterrupted
from _torch_deploy_wire.lending import lend

TYPE_CHECKING = False
if TYPE_CHECKING:
    from torch_deploy._batched import BatchedFunction, batched
    from torch_deploy._batches import Pad
    from torch_deploy._future import Future
    from torch_deploy._lease import Lease
    from torch_deploy._objects import Handle, Replicated
    from torch_deploy._pool import Pool
    from torch_deploy._records import Histogram, LogRecord, MemoryUse, ObjectStats, Stats
    from torch_deploy._stream import Stream

__all__ = [
    "AllModels",
    "BatchedFunction",
    "CallInterrupted",
    "Future",
    "GuestError",
    "Handle",
    "Histogram",
    "InterpreterLost",
    "Lease",
    "LogRecord",
    "MemoryUse",
    "ObjectStats",
    "Pad",
    "Pool",
    "PoolBroken",
    "PoolClosed",
    "PoolError",
    "QueueFull",
    "Replicated",
    "Stats",
    "Stream",
    "batched",
    "current_device",
    "interpreter_index",
    "lend",
    "share_models",
    "shared",
]

# Code in an interpreter may import this package, and mostly needs none of these.
_HOST_MODULES = {
    "BatchedFunction": "_batched",
    "Future": "_future",
    "Handle": "_objects",
    "Histogram": "_records",
    "Lease": "_lease",
    "LogRecord": "_records",
    "MemoryUse": "_records",
    "ObjectStats": "_records",
    "Pad": "_batches",
    "Pool": "_pool",
    "Replicated": "_objects",
    "Stats": "_records",
    "Stream": "_stream",
    "batched": "_batched",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOST_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOST_MODULES[name]}"), name)
