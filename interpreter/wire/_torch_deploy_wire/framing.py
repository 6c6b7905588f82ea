"""The bytes of the Python host's messages: the pickle of a header, and then that of the value."""

import io
import pickle
from typing import Any

from _torch_deploy_wire import pickling
from _torch_deploy_wire.misfits import Misfits
from _torch_deploy_wire.parcel import Layout, Parcel, parts_from

# A value has no pickle if its tensors are the arguments, or its one tensor is the result. This
# stands for a header that has nothing to say about such a value.
_ONLY_TENSORS = b"P"
# Built-in data needs no header, and is told from one by its pickle's protocol.
_DATA_PROTOCOL, _HEADER_PROTOCOL = 4, 5
_ONLY_DATA = pickle.PROTO + bytes([_DATA_PROTOCOL])


def pickle_whole(
    value: Any, parcel: Parcel, parts: list[tuple[str, Any]]
) -> tuple[bytes, list[Any]]:
    """`parts` names what `value` is made of, for the error that says which cannot cross."""
    try:
        return pickling.dumps(value, parcel)
    except RecursionError as error:
        raise TypeError(f"A value is nested too deeply to be sent: {error}") from None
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
    return pickle.dumps((layout, tracks_gradients), _HEADER_PROTOCOL) + body


def frame_data(builtin_data: Any) -> bytes:
    return pickle.dumps(builtin_data, _DATA_PROTOCOL)


def unframe(
    data: bytes, carriers: list[Any], *object_at: pickling.ObjectAt
) -> tuple[Any, bool, bool]:
    """Returns the value or else the list of its tensors, whether it is the value, and whether the
    sender would want a gradient for one of them."""
    if data.startswith(_ONLY_DATA):
        return pickle.loads(data), True, False
    if data == _ONLY_TENSORS:
        return carriers, False, False
    file = io.BytesIO(data)
    layout, tracks_gradients = pickle.load(file)
    parts = parts_from(carriers, layout)
    if file.tell() == len(data):
        return parts, False, False
    return pickling.load(file, parts, *object_at), True, tracks_gradients
