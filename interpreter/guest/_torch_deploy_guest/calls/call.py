"""One caller's part of a request: decodes its arguments, and encodes its result or exception."""

import functools
import importlib
from typing import Any

from _torch_deploy_native import is_builtin_data
from _torch_deploy_wire import lending
from _torch_deploy_wire.parcel import Carrier, Parcel, Passing, take_over
from _torch_deploy_wire.tensors import (
    GIVEN,
    NUMPY,
    READ_ONLY,
    Message,
    export_tensor,
    import_tensor,
    is_plain,
)

from _torch_deploy_guest.calls import objects, value_codec
from _torch_deploy_guest.calls.mutators import is_mutator
from _torch_deploy_guest.calls.request import Request
from _torch_deploy_guest.devices.chosen import device

# The kinds of reply in abi.h.
FAILURE, RESULT, EFFECT, PENDING, NONE = range(5)
Reply = tuple[int, Message]
_NO_DEVICES: frozenset[int] = frozenset()


@functools.cache
def _wire(name: str) -> Any:
    """Only the Python host's calls pay for importing pickle."""
    return importlib.import_module(f"_torch_deploy_wire.{name}")


class Call:
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any]
    reply: Reply | None = None
    # What is called, if that has no name and travels with the arguments.
    function: Any = None
    _tracks_gradients = _has_effect = False
    _devices = _NO_DEVICES

    def __init__(self, request: Request, message: Message) -> None:
        self.request = request
        self._data, self._capsules, self._numbers = message
        # The answer goes back in the format of the question.
        self._is_pickled = self.answers_with_pickle = not self._data.startswith(value_codec.FORMAT)
        self._carriers: list[Carrier] = []
        # The replicas and handles among the arguments.
        self.kept_arguments: list[Any] = []

    def receive(self) -> None:
        """Takes the tensors in, and imports what is called."""
        if self._capsules or self.request.stream is not None:
            self._receive_tensors()
        self.locate()

    def _receive_tensors(self) -> None:
        request, tensors = self.request, [import_tensor(*capsule) for capsule in self._capsules]
        self._devices = device.receive(tensors, request.stream)
        for tensor, (_, flags) in zip(tensors, self._capsules, strict=True):
            if request.operation == "update":  # The host keeps these, to repeat it.
                flags = GIVEN
            elif not self._is_pickled:  # C++ lends, but torch cannot keep a tensor from writes.
                is_at_risk = flags & (READ_ONLY | NUMPY) == READ_ONLY
                tensor, flags = (tensor.clone(), GIVEN) if is_at_risk else (tensor, 0)
            if not flags & GIVEN:
                lending.mark_lent(tensor)
            self._carriers.append((tensor, flags))

    def locate(self) -> None:
        if self.request.target or self.request.path:
            self._root, self._path = objects.root_of(self.request.target, self.request.path)

    def decode(self, *, will_repeat: bool = False) -> None:
        is_shared = will_repeat or self.request.shares_arguments
        tensors = [take_over(*carrier, is_shared=is_shared) for carrier in self._carriers]
        if not will_repeat:
            self._carriers = []
        if not self._is_pickled:
            self.args, self.kwargs = value_codec.decode(self._data, tensors, self._object_at)
            return
        value, was_pickled, self._tracks_gradients = _wire("framing").unframe(
            self._data, tensors, self._object_at
        )
        self.function, self.args, self.kwargs = value if was_pickled else (None, value, {})

    def _object_at(self, index: int, path: str) -> Any:
        self.kept_arguments.append(objects.resolve(self._numbers[index], path))
        return self.kept_arguments[-1]

    def callee(self) -> Any:
        is_named = self.request.target or self.request.path
        return objects.follow(self._root, self._path) if is_named else self.function

    def invoke(self) -> Any:
        function, request = self.callee(), self.request
        self._has_effect = bool(request.path) and is_mutator(function)
        if self._has_effect and request.choices > 1:
            raise TypeError(
                f"{function.__name__}() would change one replica, and leave the others as they are."
                " Use update or call_all to change them all, or a lease to change one."
            )
        return function(*self.args, **self.kwargs)

    def suspend(self) -> None:
        self.reply = PENDING, (b"", [], [])

    def succeed(self, result: Any, passing: Passing) -> None:
        """Hold no other reference to `result`: memory that nothing else holds needs no copy."""
        self.args, self.kwargs, self.function = (), {}, None
        kind = EFFECT if self._has_effect else NONE if result is None else RESULT
        if self.answers_with_pickle and not self._devices and is_builtin_data(result):
            self.reply = kind, (_wire("framing").frame_data(result), [], [])
            return
        parcel = Parcel(passing, is_for_cpp=not self.answers_with_pickle)
        if is_plain(result):
            parcel.add(result)
            body, handles = b"" if self.answers_with_pickle else value_codec.FORMAT, []
        elif self.answers_with_pickle:
            body, handles = _wire("framing").pickle_with_handles(result, parcel)
        else:
            body, handles = value_codec.encode(result, parcel)
        del result
        if self._tracks_gradients and parcel.has_history:
            raise RuntimeError(
                "An argument requires a gradient and the result has autograd history, but gradients"
                " do not cross between interpreters. Pass argument.detach(), or call under"
                " torch.no_grad()."
            )
        device.wait_for_pinned(parcel.parts)
        carriers, layout = parcel.pack()
        data = _wire("framing").frame(body, layout) if self.answers_with_pickle else body
        capsules = [export_tensor(*carrier) for carrier in carriers]
        if carriers or self._devices:
            device.send([tensor for tensor, _ in carriers], self._devices, self.request.stream)
        numbers = [objects.keep_as_handle(each) for each in handles]
        self.reply = kind, (data, capsules, numbers)

    def fail(self, error: BaseException) -> None:
        from _torch_deploy_guest.calls.failures import describe

        name, message, traceback = describe(error)
        try:  # The function may have queued work on its arguments.
            device.send([], self._devices, self.request.stream)
        except Exception as device_error:
            traceback += f"Then the device failed too: {device_error}\n"
        device.check_context()
        pickled = _wire("exceptions").dumps(error) if self._is_pickled else None
        self.reply = FAILURE, value_codec.encode_plain((name, message, traceback, pickled))


def settings_of(request: Request) -> tuple[Any, ...]:
    """The arguments of the request's operation itself."""
    assert request.settings
    data, capsules, _ = request.settings
    tensors = [import_tensor(*capsule) for capsule in capsules]
    device.receive(tensors, None)
    return value_codec.decode(data, tensors, objects.resolve)[0]
