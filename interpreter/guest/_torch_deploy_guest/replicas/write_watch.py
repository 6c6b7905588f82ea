"""Keeps a replica from changing the weights that it shares on a GPU, which has no private mapping.

The usual writes are refused before they happen. Any other that torch counts is found when its call
ends, and the host then fails every call to the object.
"""

import operator
import weakref
from typing import Any

from _torch_deploy_native import ask_host

from _torch_deploy_guest.calls import objects, value_codec
from _torch_deploy_guest.replicas.inventory import Inventory

_version_of = operator.attrgetter("_version")


class WriteWatch:
    def __init__(self, number: int) -> None:
        self._number = number
        # Whether other objects may use some of the weights.
        self.concerns_pool = False
        # Each counts the writes to a tensor and its views, but holds none of its memory.
        self._counters: list[Any] = []
        self._versions: list[int] = []
        # By position, until the tensor has moved to memory of its own: it, and its address.
        self._weights: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._names: dict[int, str] = {}

    def add(self, tensors: list[Any], name: str) -> None:
        """They lie on one storage."""
        _patch().protect(tensors[0], name)
        self._names[address := _address_of(tensors[0])] = name
        for tensor in (tensor for tensor in tensors if not tensor.is_inference()):
            self._weights[len(self._counters)] = weakref.ref(tensor), address
            self._counters.append(_patch().write_counter_of(tensor))
            self._versions.append(tensor._version)
        objects.checks[self._number] = self.check

    def add_found(self, inventory: Inventory) -> None:
        """The tensors that a factory has made of watched ones, by the names that it gave them."""
        groups = inventory.tensors.values() if self._counters else ()
        found = {
            _address_of(each[0]): each for each in groups if is_watched(each[0].untyped_storage())
        }
        # One that has gone counts the writes to its successors, even after they have moved.
        for position, (reference, address) in list(self._weights.items()):
            if address in found and reference() is None:
                del self._weights[position]
        for group in found.values():
            self.add(group, inventory.name_of(group))

    def check(self) -> None:
        before, self._versions = self._versions, list(map(_version_of, self._counters))
        if self._versions == before:
            return
        for position, (reference, address) in list(self._weights.items()):
            if self._versions[position] == before[position]:
                continue
            if (tensor := reference()) is not None and _address_of(tensor) != address:
                del self._weights[position]
                continue
            message = (
                f"A replica has written to {self._names[address]}, which all the replicas share on"
                " the GPU, so none of them can be trusted. Reload the object, and change its"
                " weights before they are shared."
            )
            spoilt = 0 if self.concerns_pool else self._number
            ask_host("spoil", b"%d" % spoilt, value_codec.encode_plain(message))
            raise RuntimeError(message)


def _address_of(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def is_watched(storage: Any) -> bool:
    return storage.device.type == "cuda" and bool(_patch().protected_name(storage))


def _patch() -> Any:
    from _torch_deploy_guest.torch_patches import read_only_weights

    return read_only_weights
