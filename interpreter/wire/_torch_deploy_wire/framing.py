"""The bytes of the Python host's messages: the pickle of a header, and then that of the value."""

import io
import pickle
from typing import Any, NamedTuple

from _torch_deploy_wire import pickling
from _torch_deploy_wire.misfits import Misfits
from _torch_deploy_wire.parcel import Layout, Parcel, parts_from

# A value has no pickle if its tensors are the arguments, or its one tensor is the result. This
# stands for a header that has nothing to say about such a value.
_ONLY_TENSORS = b"P"


class Unframed(NamedTuple):
    # Unless it was pickled, the list of the tensors.
    value: Any
    was_pickled: bool
    # Whether the sender would want a gradient for one of them.
    tracks_gradients: bool


def pickle_whole(
    value: Any, parcel: Parcel, parts: list[tuple[str, Any]]
) -> tuple[bytes, list[Any]]:
    """`parts` names what `value` is made of, for the error that says which cannot cross."""
    try:
        return pickling.dumps(value, parcel)
    except RecursionError as error:
        raise TypeError(f"A value is nested too deep to cross: {error}") from None
    except Exception as error:
        raise Misfits(value).explain(parts) or error from None


def pickle_with_handles(value: Any, parcel: Parcel) -> tuple[bytes, list[Any]]:
    """What cannot be pickled stays where it is, and the receiver gets a handle."""
    try:
        return pickling.dumps(value, parcel)
    except RecursionError:
        if type(value) in (list, tuple, dict):
            raise
        staying: Misfits | set[int] = {id(value)}
    except Exception:
        staying = Misfits(value)
    parcel.parts.clear()
    parcel.has_history = False
    return pickling.dumps(value, parcel, staying)


def frame(body: bytes, layout: Layout, *, tracks_gradients: bool = False) -> bytes:
    if not body and layout is None:
        return _ONLY_TENSORS
    if body.startswith(pickling.ONLY_DATA):
        return body
    return pickle.dumps((layout, tracks_gradients)) + body


def unframe(data: bytes, carriers: list[Any], *object_at: pickling.ObjectAt) -> Unframed:
    if data == _ONLY_TENSORS:
        return Unframed(carriers, False, False)
    if data.startswith(pickling.ONLY_DATA):
        return Unframed(pickle.loads(memoryview(data)[1:]), True, False)
    file = io.BytesIO(data)
    layout, tracks_gradients = pickle.load(file)
    parts = parts_from(carriers, layout)
    if file.tell() == len(data):
        return Unframed(parts, False, False)
    return Unframed(pickling.load(file, parts, *object_at), True, tracks_gradients)
