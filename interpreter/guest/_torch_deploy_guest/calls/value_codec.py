"""The encoding of the C++ host's Value. host/values/codec.cc is the other end."""

import struct
import sys
from collections.abc import Callable, Mapping
from typing import Any

from _torch_deploy_wire.parcel import Parcel, Passing
from _torch_deploy_wire.tensors import Message, can_cross

FORMAT = b"V"
MAX_DEPTH = 100
ObjectAt = Callable[[int, str], Any]

_INTEGER = struct.Struct("<cq")  # also lengths and positions
_DOUBLE = struct.Struct("<cd")
_CONSTANTS = {b"N": None, b"T": True, b"F": False}


class _Misfit(Exception):
    """A value cannot cross. Each container on the way out adds its part of the place."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.place = ""

    def within(self, key: object) -> "_Misfit":
        self.place = f"[{key!r}]{self.place}"
        return self

    def as_error(self, root: str) -> ValueError:
        place = self.place if len(self.place) < 80 else self.place[:77] + "..."
        return ValueError(f"{root}{place} cannot cross: {self.problem}")


class _Encoder:
    def __init__(self, parcel: Parcel) -> None:
        self.parts: list[bytes] = [FORMAT]
        self.parcel = parcel
        self.handles: list[Any] = []

    def sized(self, tag: bytes, data: bytes) -> None:
        self.parts += (_INTEGER.pack(tag, len(data)), data)

    def write(self, value: Any, depth: int) -> None:
        if value is None or value is True or value is False:
            self.parts.append(_INTEGER.pack(b"N" if value is None else b"T" if value else b"F", 0))
        elif isinstance(value, int) and -(1 << 63) <= value < 1 << 63:
            self.parts.append(_INTEGER.pack(b"i", value))
        elif isinstance(value, float):
            self.parts.append(_DOUBLE.pack(b"d", value))
        elif isinstance(value, str):
            try:
                self.sized(b"s", value.encode())
            except UnicodeEncodeError as error:
                raise _Misfit(f"the str has no UTF-8 form ({error.reason})") from None
        elif isinstance(value, bytes | bytearray):
            self.sized(b"b", bytes(value))
        elif can_cross(value):
            self.parts.append(_INTEGER.pack(b"x", self.parcel.add(value)))
        elif isinstance(value, list | tuple | Mapping):
            self.write_container(value, depth)
        elif _is_numpy_scalar(value):
            self.write(value.item(), depth)
        else:
            self.parts.append(_INTEGER.pack(b"o", len(self.handles)))
            self.handles.append(value)

    def write_container(self, value: Any, depth: int) -> None:
        if depth >= MAX_DEPTH:
            raise _Misfit(
                f"the {type(value).__name__} contains itself, or is nested over {MAX_DEPTH} deep"
            )
        is_mapping = not isinstance(value, list | tuple)
        items = list(value.items() if is_mapping else enumerate(value))
        tag = b"m" if is_mapping else b"l" if isinstance(value, list) else b"t"
        self.parts.append(_INTEGER.pack(tag, len(items)))
        for key, item in items:
            try:
                if is_mapping:
                    self.write(key, depth + 1)
                self.write(item, depth + 1)
            except _Misfit as misfit:
                raise misfit.within(key) from None


def _is_numpy_scalar(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, numpy.generic):
        return False
    return value.dtype.kind in "biuf" and value.itemsize <= 8


def encode(value: Any, parcel: Parcel) -> tuple[bytes, list[Any]]:
    """Returns the bytes and the objects that they refer to. Tensors are added to `parcel`."""
    encoder = _Encoder(parcel)
    try:
        encoder.write(value, 0)
    except _Misfit as misfit:
        raise misfit.as_error("result") from None
    return b"".join(encoder.parts), encoder.handles


def encode_plain(value: Any) -> Message:
    """For a value with no tensor and no object in it."""
    return encode(value, Parcel(Passing.COPY))[0], [], []


class _Decoder:
    def __init__(self, data: bytes, tensors: list[Any], object_at: ObjectAt) -> None:
        self.data = data
        self.at = len(FORMAT)
        self.tensors = tensors
        self.object_at = object_at

    def read(self) -> Any:
        tag, number = _INTEGER.unpack_from(self.data, self.at)
        self.at += _INTEGER.size
        if tag == b"t":
            return tuple(self.read_items(number)) if number else ()
        if tag == b"m":
            return self.read_dict(number)
        if tag == b"x":
            return self.tensors[number]
        if tag == b"i":
            return number
        if tag == b"s" or tag == b"b":
            self.at += number
            data = self.data[self.at - number : self.at]
            try:
                return data.decode() if tag == b"s" else data
            except UnicodeDecodeError as error:
                problem = f"the string is not UTF-8 at byte {error.start}. Send it as Bytes."
                raise _Misfit(problem) from None
        if tag == b"d":
            return _DOUBLE.unpack_from(self.data, self.at - _DOUBLE.size)[1]
        if tag == b"l":
            return self.read_items(number)
        if tag == b"o":
            return self.object_at(number, self.read())
        return _CONSTANTS[tag]

    def read_items(self, count: int) -> list[Any]:
        items: list[Any] = []
        try:
            for _ in range(count):
                items.append(self.read())
        except _Misfit as misfit:
            raise misfit.within(len(items)) from None
        return items

    def read_dict(self, count: int) -> dict[Any, Any]:
        items = {}
        for _ in range(count):
            key = self.read()
            try:
                items[key] = self.read()
            except _Misfit as misfit:
                raise misfit.within(key) from None
        return items


def decode(data: bytes, tensors: list[Any], object_at: ObjectAt) -> tuple[tuple[Any, ...], Any]:
    """Returns a call's arguments and keywords."""
    if data == FORMAT:
        return tuple(tensors), {}
    decoder = _Decoder(data, tensors, object_at)
    root = "args"
    try:
        args = decoder.read()
        root = "kwargs"
        return args, decoder.read()
    except _Misfit as misfit:
        raise misfit.as_error(root) from None
