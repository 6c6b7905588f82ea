"""torch_deploy.shared: one interpreter runs the loader, and the others borrow its tensors."""

from collections.abc import Callable
from typing import Any

from _torch_deploy_native import ask_host
from _torch_deploy_wire import pickling
from _torch_deploy_wire.tensors import Message, export_tensor, import_tensor, on_gpu

from _torch_deploy_guest.boot import session
from _torch_deploy_guest.calls.failures import describe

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
        name = f"{self._scope}/{session.device.name}/{key!r}".encode()
        if published := ask_host("claim", name, _NOTHING):
            return _borrow(published)
        # The others now wait for us, so something is published whatever happens.
        message = _NOTHING
        try:
            value = loader()
            data, tensors, _ = pickling.dumps((value, None), [("what the loader returned", value)])
            capsules = [export_tensor(tensor) for tensor in tensors]
            if gpu_tensors := on_gpu(tensors):
                session.device.send(gpu_tensors, None)
            message = (data, capsules, [])
            return value
        except BaseException as error:
            failure = (*describe(error), pickling.dumps_exception(error))
            message = (pickling.dumps((None, failure), [])[0], [], [])
            raise
        finally:
            ask_host("publish", name, message)


def _borrow(message: Message) -> Any:
    tensors = [import_tensor(*capsule) for capsule in message[1]]
    if gpu_tensors := on_gpu(tensors):
        session.device.receive(gpu_tensors, None)
    value, failure = pickling.loads(message[0], tensors)
    if failure:
        raise pickling.load_exception(*failure)
    return value
