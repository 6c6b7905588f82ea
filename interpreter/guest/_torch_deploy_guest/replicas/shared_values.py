"""torch_deploy.shared: one interpreter runs the loader, and the others borrow its tensors."""

import gc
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
from _torch_deploy_guest.replicas.copy_on_write import steps_to_read
from _torch_deploy_guest.replicas.memory import trim_memory
from _torch_deploy_guest.replicas.pages import Pages, buffer_at
from _torch_deploy_guest.replicas.weight_store import Search

Capsule = tuple[Any, int]
_NOTHING: Message = (b"", [], [])
_LOADING = object()


class SharedValues:
    """The keys of one replica's factory. The host knows its object by `number`."""

    def __init__(self, number: int, edition: tuple[int, int]) -> None:
        self._number = number
        # It changes with each restart and each reload, which run the loaders again.
        self._edition = edition
        self._values: dict[bytes, Any] = {}

    def load(self, key: str, loader: Callable[[], Any], is_for_pool: bool) -> Any:
        owner = "pool" if is_for_pool else self._number
        name = f"{self._number}/{owner}/{self._edition}/{device.name}/{key!r}".encode()
        if name not in self._values:
            self._values[name] = _LOADING
            try:
                self._values[name] = self._load_or_borrow(name, loader)
            except BaseException:
                del self._values[name]
                raise
        if self._values[name] is _LOADING:
            raise RecursionError(f"The loader of shared({key!r}) asks for that same key.")
        return self._values[name]

    def _load_or_borrow(self, name: bytes, loader: Callable[[], Any]) -> Any:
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
        return _borrow(message)


def _borrow(message: Message) -> Any:
    fields = pickle.loads(message[0])
    if isinstance(fields[0], str):
        raise exceptions.loads(*fields)
    data, forms = fields
    carriers = [
        (_from_file if place else _from_gpu)(capsule, place, *form)
        for capsule, (place, *form) in zip(message[1], forms, strict=True)
    ]
    return framing.unframe(data, carriers)[0]


def _publishable(loader: Callable[[], Any]) -> Message:
    """The carriers go to the store one by one, so that the peak is little more than one copy."""
    parcel, value = Parcel(Passing.LEND), loader()
    body, _ = framing.pickle_whole(value, parcel, [("what the loader returned", value)])
    del value
    device.wait_for_pinned(parcel.parts)
    carriers, layout = parcel.pack()
    if any(getattr(carrier, "is_cuda", False) for carrier, _ in carriers):
        gc.collect()  # The loader's model may still hold them.
    search, capsules, forms = Search(), [], []
    while carriers:
        capsule, form = _store(carriers.pop(0)[0], search)
        capsules.append(capsule)
        forms.append(form)
    return pickle.dumps((framing.frame(body, layout), forms)), capsules, []


def _store(carrier: Any, search: Search) -> tuple[Capsule, tuple[Any, ...]]:
    """Returns what keeps the stored copy, and the other arguments of _from_file or _from_gpu."""
    if is_torch(carrier):
        address, form = carrier.data_ptr(), (carrier.dtype, tuple(carrier.shape), carrier.stride())
    else:
        carrier = carrier if carrier.flags.forc else carrier.copy()
        address, form = carrier.ctypes.data, (carrier.dtype, carrier.shape, carrier.strides)
    if getattr(carrier, "is_cuda", False):
        copy = carrier.clone()  # The loader may have kept the tensor, and write to it.
        device.send([copy], frozenset(), None)
        stored = search.find_on_gpu(copy.untyped_storage()) if copy.numel() else copy
        return export_tensor(stored, 0), (None, *form)
    if not (found := search.find_on_cpu(address, carrier.nbytes)):
        raise RuntimeError("Another thread is writing to a tensor that the loader has returned.")
    part, _ = found
    return part.capsule, ((part.descriptor, part.offset, carrier.nbytes), *form)


def _from_file(capsule: Capsule, place: Any, dtype: Any, shape: Any, strides: Any) -> Any:
    pages, size = Pages(*place), place[2]
    buffer = buffer_at(pages.address, size, (pages, capsule))
    if type(dtype).__module__ != "torch":
        import numpy

        return numpy.ndarray(shape, dtype, buffer, strides=strides)
    torch = sys.modules["torch"]
    if not size:
        return torch.empty(shape, dtype=dtype, device="cpu")
    storage = torch.frombuffer(buffer, dtype=torch.uint8).untyped_storage()
    return storages.view_of(storage, dtype, 0, shape, strides)


def _from_gpu(capsule: Capsule, _: None, dtype: Any, shape: Any, strides: Any) -> Any:
    stored = import_tensor(*capsule)
    device.receive([stored], None)
    storage = stored.untyped_storage()
    for step in steps_to_read(storage)[0]:
        step()
    return storages.view_of(storage, dtype, 0, shape, strides)
