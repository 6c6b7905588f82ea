"""A call's arguments on their way out, and its result on the way back."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

from _torch_deploy_wire import framing, lending
from _torch_deploy_wire.parcel import Parcel, Passing, take_over
from _torch_deploy_wire.pickling import ObjectAt
from _torch_deploy_wire.tensors import GIVEN, Message, export_tensor, import_tensor, is_plain

from torch_deploy._core import native


def pack(
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    function: Callable[..., Any] | None = None,
    cuda_stream: Any = None,
) -> Message:
    """Takes the snapshot. `function` is what to call, if the call's target has no name."""
    if function is None and native.is_builtin_data(whole := (None, args, kwargs or {})):
        return framing.frame_data(whole), [], []
    parcel = Parcel(Passing.COPY)
    are_distinct = len(args) < 2 or len(set(map(id, args))) == len(args)
    if not kwargs and function is None and all(map(is_plain, args)) and are_distinct:
        body, objects = b"", list[native.Target]()
        for tensor in args:
            parcel.add(tensor)
    else:
        kwargs = dict(kwargs or {})
        parts = [("the function", function), ("args", args), ("kwargs", kwargs)]
        body, objects = framing.pickle_whole((function, args, kwargs), parcel, parts)
    is_training = parcel.has_history or parcel.has_trained_leaf
    tracks_gradients = is_training and sys.modules["torch"].is_grad_enabled()
    if tracks_gradients and parcel.has_history:
        raise TypeError(
            "A tensor among the arguments has autograd history, and gradients do not cross between"
            " interpreters. Pass tensor.detach(), or call under torch.no_grad()."
        )
    streams = _streams_of(parcel.parts, cuda_stream)
    for current, callers in streams if cuda_stream is not None else ():
        current.wait_stream(callers)
    carriers, layout = parcel.pack()
    for current, callers in streams:
        callers.wait_stream(current)
    data = framing.frame(body, layout, tracks_gradients=tracks_gradients)
    return data, [export_tensor(*carrier) for carrier in carriers], objects


def _streams_of(tensors: list[Any], cuda_stream: Any) -> list[tuple[Any, Any]]:
    """For each GPU: the stream that makes the copies, and the one that an interpreter waits for."""
    streams = []
    for gpu in {tensor.device for tensor in tensors if getattr(tensor, "is_cuda", False)}:
        cuda = sys.modules["torch"].cuda
        current, callers = cuda.current_stream(gpu), cuda_stream or cuda.default_stream(gpu)
        if isinstance(callers, int):
            callers = cuda.ExternalStream(callers)
        if current != callers:
            streams.append((current, callers))
    return streams


def unpack_result(message: Message, make_handle: Callable[[native.Target], Any]) -> Any:
    data, capsules, objects = message
    if not capsules and not objects:
        return framing.unframe(data, capsules)[0]
    carriers = [take_over(import_tensor(capsule, flags), flags) for capsule, flags in capsules]
    value, was_pickled, _ = framing.unframe(data, carriers, lambda at, _: make_handle(objects[at]))
    return value if was_pickled else value[0]


def unpack_arguments(message: Message, object_at: ObjectAt) -> tuple[Any, Any, dict[str, Any]]:
    """Undoes `pack`, with no copy: pack the function, args and kwargs again before they change."""
    data, capsules, _ = message
    carriers = [import_tensor(*capsule) for capsule in capsules]
    for carrier, (_, flags) in zip(carriers, capsules, strict=True):
        if not flags & GIVEN:
            lending.mark_lent(carrier)
    value, was_pickled, _ = framing.unframe(data, carriers, object_at)
    return value if was_pickled else (None, tuple(value), {})
