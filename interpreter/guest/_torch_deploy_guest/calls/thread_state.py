"""Reads and writes the modes that torch's context managers set, all as one value."""

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

# A value for each setting. None stands for torch's defaults, before it has been imported.
State = tuple[Any, ...] | None
Setting = tuple[Callable[[], Any], Callable[[Any], object]]

_getters: list[Callable[[], Any]] = []
_setters: list[Callable[[Any], object]] = []
_defaults: tuple[Any, ...] = ()
_never_left: list[Any] = []


def adopt(torch: Any, device_settings: list[Setting]) -> None:
    """Once, when torch has been imported."""
    global _defaults
    settings = [*_settings(torch), *device_settings]
    _defaults = tuple(getter() for getter, _ in settings)
    _setters[:] = [setter for _, setter in settings]
    _getters[:] = [getter for getter, _ in settings]


def read() -> State:
    return tuple(map(operator.call, _getters)) or None


def write(state: State) -> None:
    if not _getters or read() == (state or _defaults):
        return
    for getter, setter, wanted in zip(_getters, _setters, state or _defaults, strict=True):
        if getter() != wanted:
            setter(wanted)
    sys.modules["torch"].clear_autocast_cache()  # Its casts of weights belong to the other state.


def inference_scope(is_on: bool) -> Any:
    import torch

    return torch._C._InferenceMode(is_on)


def scope_for(state: State) -> Any:
    """Enter this, if there is one, around a write of `state` that will be undone."""
    return inference_scope((state or _defaults)[0]) if _getters else None


def _force_inference_mode(is_on: bool) -> None:
    """torch has only a scope for it."""
    _never_left.append(inference_scope(is_on))
    _never_left[-1].__enter__()


def _settings(torch: Any) -> Iterator[Setting]:
    native = torch._C
    # First, as setting it changes others.
    yield native.is_inference_mode_enabled, _force_inference_mode
    yield native.is_grad_enabled, native._set_grad_enabled
    yield native._is_fwd_grad_enabled, native._set_fwd_grad_enabled
    yield native._is_multithreading_enabled, native._set_multithreading_enabled
    yield native.get_default_dtype, native._set_default_dtype
    for kind in ("cpu", "cuda"):
        yield _about(kind, native.is_autocast_enabled, native.set_autocast_enabled)
        yield _about(kind, native.get_autocast_dtype, native.set_autocast_dtype)
    yield native.is_autocast_cache_enabled, native.set_autocast_cache_enabled
    yield _autocast_depth(native)
    for kernel in ("flash", "mem_efficient", "math", "cudnn", "overrideable"):
        yield (
            getattr(native, f"_get_{kernel}_sdp_enabled"),
            getattr(native, f"_set_sdp_use_{kernel}"),
        )
    yield _stack(
        native._len_torch_function_stack,
        native._get_function_stack_at,
        native._pop_torch_function_stack,
        native._push_on_torch_function_stack,
    )
    yield _stack(
        native._len_torch_dispatch_stack,
        native._get_dispatch_stack_at,
        functools.partial(native._pop_torch_dispatch_stack, None),
        native._push_on_torch_dispatch_stack,
    )
    # What the modes on those stacks note in Python. The default device is one of them.
    import torch.utils._device as devices
    import torch.utils._python_dispatch as dispatch

    yield _attribute(torch._GLOBAL_DEVICE_CONTEXT, "device_context")
    yield _attribute(devices, "CURRENT_DEVICE")
    yield from (_attribute(dispatch, name) for name in vars(dispatch) if name.startswith("_is_in_"))


def _about(subject: Any, getter: Callable[..., Any], setter: Callable[..., object]) -> Setting:
    return functools.partial(getter, subject), functools.partial(setter, subject)


def _attribute(owner: Any, name: str) -> Setting:
    return functools.partial(getattr, owner, name, None), functools.partial(setattr, owner, name)


def _autocast_depth(native: Any) -> Setting:
    """autocast drops its casts of the weights when this returns to 0."""
    deepen, flatten = native.autocast_increment_nesting, native.autocast_decrement_nesting

    def get() -> Any:
        deepen()
        return flatten()

    def set_to(depth: int) -> None:
        for _ in range(abs(change := depth - get())):
            deepen() if change > 0 else flatten()

    return get, set_to


def _stack(
    size: Callable[[], int],
    at: Callable[[int], Any],
    pop: Callable[[], object],
    push: Callable[[Any], object],
) -> Setting:
    def get() -> tuple[Any, ...]:
        return tuple(map(at, range(count))) if (count := size()) else ()

    def set_to(modes: tuple[Any, ...]) -> None:
        for _ in range(size()):
            pop()
        for mode in modes:
            push(mode)

    return get, set_to
