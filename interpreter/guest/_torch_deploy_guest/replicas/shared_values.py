"""torch_deploy.shared: one interpreter runs the loader, and the others borrow its tensors."""

from collections.abc import Callable
from typing import Any

from _torch_deploy_native import ask_host
from _torch_deploy_wire import exceptions, framing
from _torch_deploy_wire.parcel import Parcel, Passing
from _torch_deploy_wire.tensors import Message, export_tensor, import_tensor

from _torch_deploy_guest.calls.failures import describe
from _torch_deploy_guest.devices.chosen import device

_NOTHING: Message = (b"", [], [])
_LOADING = object()


class SharedValues:
    """The keys of one `replicate`, which the host knows by the number of its result."""

    def __init__(self, scope: int) -> None:
        self._scope = scope
        self._values: dict[str, Any] = {}

    def load(self, key: str, loader: Callable[[], Any]) -> Any:
        if key not in self._values:
            self._values[key] = _LOADING
            try:
                self._values[key] = self._load_or_borrow(key, loader)
            except BaseException:
                del self._values[key]
                raise
        if self._values[key] is _LOADING:
            raise RecursionError(f"The loader of shared({key!r}) asks for that same key.")
        return self._values[key]

    def _load_or_borrow(self, key: str, loader: Callable[[], Any]) -> Any:
        name = f"{self._scope}/{device.name}/{key!r}".encode()
        if published := ask_host("claim", name, _NOTHING):
            return _borrow(published)
        # The others now wait for us, so something is published whatever happens.
        message = _NOTHING
        try:
            value = loader()
            message = _lent((value, None))
            return value
        except BaseException as error:
            message = _lent((None, (*describe(error), exceptions.dumps(error))))
            raise
        finally:
            ask_host("publish", name, message)


def _lent(outcome: tuple[Any, Any]) -> Message:
    parcel = Parcel(Passing.LEND)
    body, _ = framing.pickle_whole(outcome, parcel, [("what the loader returned", outcome[0])])
    carriers, layout = parcel.pack()
    device.send([tensor for tensor, _ in carriers], frozenset(), None)
    return framing.frame(body, layout), [export_tensor(*carrier) for carrier in carriers], []


def _borrow(message: Message) -> Any:
    carriers = [import_tensor(*capsule) for capsule in message[1]]
    device.receive(carriers, None)
    value, failure = framing.unframe(message[0], carriers).value
    if failure:
        raise exceptions.loads(*failure)
    return value
