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
        self._weights: list[tuple[weakref.ref[Any], weakref.ref[Any]]] = []

    def add(self, tensors: list[Any], name: str) -> None:
        """They lie on one storage."""
        _patch().protect(tensors[0], name)
        for tensor in (tensor for tensor in tensors if not tensor.is_inference()):
            self._counters.append(_patch().write_counter_of(tensor))
            self._versions.append(tensor._version)
            self._weights.append((weakref.ref(tensor), weakref.ref(tensor.untyped_storage())))
        objects.checks[self._number] = self.check

    def add_found(self, inventory: Inventory) -> None:
        """The tensors that a factory has made of watched ones, by the names that it gave them."""
        for group in inventory.tensors.values() if self._counters else ():
            if is_watched(group[0].untyped_storage()):
                self.add(group, inventory.name_of(group))

    def check(self) -> None:
        before, self._versions = self._versions, list(map(_version_of, self._counters))
        if self._versions == before:
            return
        for old, new, references in zip(before, self._versions, self._weights, strict=True):
            tensor, storage = (reference() for reference in references)
            has_moved = tensor is not None and tensor.untyped_storage() is not storage
            if new != old and storage is not None and not has_moved:
                message = (
                    f"A replica has written to {_patch().protected_name(storage)}, which all the"
                    " replicas share on the GPU, so none of them can be trusted. Reload the object,"
                    " and change its weights before they are shared."
                )
                spoilt = 0 if self.concerns_pool else self._number
                ask_host("spoil", b"%d" % spoilt, value_codec.encode_plain(message))
                raise RuntimeError(message)


def is_watched(storage: Any) -> bool:
    return storage.device.type == "cuda" and bool(_patch().protected_name(storage))


def _patch() -> Any:
    from _torch_deploy_guest.torch_patches import read_only_weights

    return read_only_weights
