"""torch_deploy.shared: one interpreter runs the loader, and the others borrow its tensors."""

import pickle
import sys
from collections.abc import Callable
from typing import Any

from _torch_deploy_native import ask_host
from _torch_deploy_wire import exceptions, framing, storages
from _torch_deploy_wire.parcel import Parcel, Passing
from _torch_deploy_wire.tensors import Message, export_tensor, import_tensor, is_torch

from _torch_deploy_guest.calls.failures import describe
from _torch_deploy_guest.devices.chosen import device
from _torch_deploy_guest.replicas import weight_file
from _torch_deploy_guest.replicas.inventory import Inventory
from _torch_deploy_guest.replicas.memory import trim_memory
from _torch_deploy_guest.replicas.weight_file import WeightFile
from _torch_deploy_guest.replicas.write_watch import WriteWatch

_NOTHING: Message = (b"", [], [])
_LOADING = object()


class SharedValues:
    """The keys of one replica's factory. The host knows its object by `number`."""

    def __init__(self, number: int, watch: WriteWatch) -> None:
        self._number, self._watch = number, watch
        self._values: dict[bytes, Any] = {}

    def load(self, key: str, loader: Callable[[], Any], is_for_pool: bool) -> Any:
        owner = "pool" if is_for_pool else self._number
        name = f"{self._number}/{owner}/{device.name}/{key!r}".encode()
        self._watch.concerns_pool |= is_for_pool
        if name not in self._values:
            self._values[name] = _LOADING
            try:
                self._values[name] = self._load_or_borrow(name, key, loader)
            except BaseException:
                del self._values[name]
                raise
        if self._values[name] is _LOADING:
            raise RecursionError(f"The loader of shared({key!r}) asks for that same key.")
        return self._values[name]

    def _load_or_borrow(self, name: bytes, key: str, loader: Callable[[], Any]) -> Any:
        if not (message := ask_host("claim", name, _NOTHING)):
            # The others now wait for us, so something is published whatever happens.
            published = _NOTHING
            try:
                published = _publishable(loader)
            except BaseException as error:
                published = pickle.dumps((*describe(error), exceptions.dumps(error))), [], []
                raise
            finally:
                ask_host("publish", name, published)
            trim_memory()
            message = ask_host("claim", name, _NOTHING)
        if not message:
            raise RuntimeError("The replicate that this factory belongs to has been cancelled.")
        return self._borrow(key, message)

    def _borrow(self, key: str, message: Message) -> Any:
        fields = pickle.loads(message[0])
        if isinstance(fields[0], str):
            raise exceptions.loads(*fields)
        data, forms = fields
        lent = [import_tensor(*capsule) for capsule in message[1]]
        device.receive(lent, None)
        file = WeightFile(lent.pop()) if any(forms) else None
        on_gpu = iter(lent)
        carriers = [_in_file(file, *form) if file and form else next(on_gpu) for form in forms]
        value, _, _ = framing.unframe(data, carriers)
        for group in Inventory(value).tensors.values() if lent else ():
            if group[0].is_cuda:
                self._watch.add(group, f"a tensor of shared({key!r})")
        return value


def _publishable(loader: Callable[[], Any]) -> Message:
    """Carriers on the CPU move to a file, one by one. Those on a GPU are lent, and its ticket."""
    parcel, value = Parcel(Passing.LEND), loader()
    body, _ = framing.pickle_whole(value, parcel, [("what the loader returned", value)])
    del value
    device.wait_for_pinned(parcel.parts)
    packed, layout = parcel.pack()
    carriers = [carrier for carrier, _ in packed]
    del packed
    lent = [carrier for carrier in carriers if getattr(carrier, "is_cuda", False)]
    device.send(lent, frozenset(), None)
    forms: list[tuple[Any, ...]] = [()] * len(carriers)
    if on_cpu := [at for at, each in enumerate(carriers) if not getattr(each, "is_cuda", False)]:
        lent.append(weight_file.create([carriers[at].nbytes for at in on_cpu]))
        file = WeightFile(lent[-1])
        for index, at in enumerate(on_cpu):
            forms[at], carriers[at] = _write(file, index, carriers[at]), None
    data = pickle.dumps((framing.frame(body, layout), forms))
    return data, [export_tensor(carrier, 0) for carrier in lent], []


def _write(file: WeightFile, index: int, carrier: Any) -> tuple[Any, ...]:
    """Returns the arguments for _in_file."""
    if is_torch(carrier):
        file.write(index, carrier.data_ptr())
        return index, carrier.dtype, tuple(carrier.shape), carrier.stride()
    dense = carrier if carrier.flags.forc else carrier.copy()
    file.write(index, dense.ctypes.data)
    return index, dense.dtype, dense.shape, dense.strides


def _in_file(file: WeightFile, index: int, dtype: Any, shape: Any, strides: Any) -> Any:
    if type(dtype).__module__ == "torch":
        return storages.view_of(file.tensor(index).untyped_storage(), dtype, 0, shape, strides)
    return sys.modules["numpy"].ndarray(shape, dtype, file.buffer(index), strides=strides)
