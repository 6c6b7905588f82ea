"""What takes the place of a module's methods, in the module's own attributes."""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from _torch_deploy_guest.replicas.graphs import is_constant
from _torch_deploy_guest.replicas.python_state import StateWatch

# After this many calls in a row that each met a new state, none is expected to come again.
MOST_CHANGES = 16


class Watched(NamedTuple):
    """What the stand-ins of one module have in common. The lock guards the watch."""

    module: torch.nn.Module
    watch: StateWatch
    lock: threading.RLock


class StandIn:
    __call__: Callable[..., Any]

    def __init__(self, method: Callable[..., Any]) -> None:
        functools.update_wrapper(self, method, updated=())
        self.method = method

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module, or a pickle, gets its own plain method."""
        return functools.partial, (self.method,)


class Setter(StandIn):
    """For `to` or `train`: skips a call that has been seen to change nothing in this state.

    sentence-transformers makes both calls for each text, and they take longer than a replay.
    """

    def __init__(self, watched: Watched, name: str) -> None:
        super().__init__(getattr(watched.module, name))
        self._module, self._watch, self._lock = watched
        self._idle_call: tuple[Any, ...] | None = None
        self._misses = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_plain = all(map(is_constant, (*args, *kwargs.values())))
        if torch.compiler.is_compiling() or not is_plain or self._misses >= MOST_CHANGES:
            return self.method(*args, **kwargs)
        with self._lock:
            state = self._watch.current()
            call = state, args, kwargs, torch.cuda.current_device()
            if call == self._idle_call:
                self._misses = 0
                return self._module
            self._misses += 1
            result = self.method(*args, **kwargs)
            if result is self._module and self._watch.current() == state:
                self._idle_call = call
            return result
