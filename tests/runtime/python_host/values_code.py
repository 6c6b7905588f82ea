"""Generates values and exceptions from a seed, and describes them fully enough to compare."""

import collections
import dataclasses
import decimal
import enum
import fractions
import random

import numpy
import torch

Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED GREEN")
TORCH_DTYPES = (
    "float32 float64 float16 bfloat16 int64 uint8 int16 uint16 bool complex64 float8_e5m2"
)
NUMPY_DTYPES = ["f4", "f2", "i8", "q", "u1", "?", "c16", ">i4", "g", "U3", "M8[s]", "i2,f4", "O"]


@dataclasses.dataclass
class Record:
    first: object
    second: object


class Tagged(torch.Tensor):
    pass


class Row(list):
    pass


def sliced(rng, value):
    return value[tuple(slice(rng.randint(0, 1), None, rng.randint(1, 2)) for _ in value.shape)]


def make_shape(rng):
    return [rng.choice([0, 1, 1, 2, 3, 3, 4]) for _ in range(rng.randint(0, 4))]


def make_tensor(rng):
    shape, dtype = make_shape(rng), getattr(torch, rng.choice(TORCH_DTYPES.split()))
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    tensor = torch.randint(0, 4, shape, generator=generator).to(dtype)
    for _ in range(rng.randint(0, 2)):
        tensor = rng.choice(
            [
                lambda t: t.permute(rng.sample(range(t.ndim), t.ndim)),
                lambda t: sliced(rng, t),
                lambda t: t.unsqueeze(0).expand(2, *t.shape),
                lambda t: t.to(memory_format=torch.channels_last) if t.ndim == 4 else t,
                lambda t: t.conj(),
            ]
        )(tensor)
    return dress(rng, tensor)


def dress(rng, tensor):
    kind, is_float = rng.randrange(16), tensor.dtype is torch.float32
    if kind == 0:
        tensor.sample_rate = rng.random()
    if kind == 1:
        tensor = tensor.as_subclass(Tagged)
        tensor.tag = "tag"
    if kind == 2 and is_float:
        tensor = torch.nn.Parameter(tensor, requires_grad=rng.random() < 0.5)
    if kind == 3 and is_float:
        tensor = tensor.detach().requires_grad_()
    if kind == 4 and is_float and tensor.ndim:
        tensor = tensor.to_sparse()
    if kind == 5 and is_float and tensor.numel():
        tensor = torch.quantize_per_tensor(tensor, 0.5, 1, torch.quint8)
    if kind == 6 and is_float:
        tensor = tensor.to("meta")
    if kind == 7 and tensor.is_complex():
        tensor = tensor.conj().imag
    return tensor


def make_array(rng):
    numbers = numpy.random.default_rng(rng.getrandbits(32)).integers(0, 4, make_shape(rng))
    dtype = rng.choice([*NUMPY_DTYPES, numpy.dtype("f8", metadata={"unit": "m"})])
    array = numpy.asarray(numbers).astype(dtype)
    return rng.choice(
        [
            lambda a: a,
            lambda a: a.T,
            lambda a: a[::-1] if a.ndim else a,
            lambda a: numpy.asarray(sliced(rng, a)),
            lambda a: numpy.broadcast_to(a, (2, *a.shape)),
            lambda a: a.view(numpy.recarray),
        ]
    )(array)


ATOMS = [None, True, 0, -(2**70), -0.0, float("nan"), 1j, "", "é\ud800", b"\0", bytearray(b"a")]
ATOMS += [decimal.Decimal("1.00"), fractions.Fraction(1, 3), Colour.RED, range(3), len, Point]
ATOMS += [torch.float16, torch.device("cpu"), torch.Size([2]), numpy.float32(1), frozenset({1})]
CONTAINERS = [
    list,
    tuple,
    Row,
    collections.deque,
    lambda items: Point(items[0], items[-1]),
    lambda items: Record(items[0], items[1:]),
    lambda items: dict(zip("cab", items, strict=False)),
    lambda items: collections.OrderedDict(enumerate(items)),
    lambda items: collections.defaultdict(list, enumerate(items)),
]


def make_value(seed):
    rng, made = random.Random(seed), []

    def make(depth):
        kind = rng.randrange(8 if depth else 5)
        if kind == 0 and made:
            return rng.choice(made)
        if kind >= 5:
            value = rng.choice(CONTAINERS)([make(depth - 1) for _ in range(rng.randint(1, 3))])
        else:
            value = [make_tensor, make_tensor, make_tensor, make_array, atom][kind](rng)
        made.append(value)
        return value

    return make(rng.randint(0, 3))


def atom(rng):
    return rng.choice(ATOMS)


def describe(value, seen=None):
    """Equal for two values if nothing but an address tells them apart."""
    seen = {} if seen is None else seen
    if isinstance(value, tuple) and not isinstance(value, torch.Size):
        return type(value).__name__, [describe(item, seen) for item in value]
    containers = list | dict | collections.deque | Record | BaseException
    if not isinstance(value, containers | torch.Tensor | numpy.ndarray):
        return type(value).__name__, repr(value)
    if id(value) in seen:
        return "again", seen[id(value)][0]
    seen[id(value)] = len(seen), value
    if isinstance(value, torch.Tensor):
        contents = describe_tensor(value)
    elif isinstance(value, numpy.ndarray):
        order = value.flags.c_contiguous, value.flags.f_contiguous, value.flags.writeable
        # Only pickle's newest protocol keeps the byte order.
        dtype = value.dtype.str[1:], value.dtype.names, str(value.dtype.metadata)
        contents = dtype, value.shape, order, repr(value.tolist())
    elif isinstance(value, BaseException):
        contents = describe((value.args, getattr(value, "exceptions", None)), seen)
    else:
        items = value.items() if isinstance(value, dict) else () if type(value) is Record else value
        contents = [describe(item, seen) for item in items]
    return (
        type(value).__name__,
        contents,
        describe(tuple(getattr(value, "__dict__", {}).items()), seen),
    )


def describe_tensor(tensor):
    flags = tensor.requires_grad, tensor.is_conj(), tensor.is_neg(), tensor.is_inference()
    strides = tensor.stride() if tensor.layout is torch.strided else None
    plain = tensor.detach().as_subclass(torch.Tensor) if strides is not None else tensor.to_dense()
    plain = plain.dequantize() if plain.is_quantized else plain
    values = None if plain.is_meta else plain.to(torch.complex128).tolist()
    return str(tensor.dtype), str(tensor.device), tuple(tensor.shape), strides, flags, values


def describe_call(*args, **kwargs):
    return describe((args, kwargs))


kept = []


def make_and_keep(seed):
    kept[:] = [make_value(seed)]
    return kept[0]


class Falsy(Exception):
    def __bool__(self):
        return False


class Unprintable(Exception):
    def __str__(self):
        raise ZeroDivisionError


class Unhashable(Exception):
    def __eq__(self, other):
        return True


class Outside(BaseException):
    pass


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    detail: object

    def __reduce__(self):
        return Frozen, (self.detail,)


class NeedsTwo(Exception):
    def __init__(self, first, second=...):
        if second is ...:
            raise TypeError("It needs two.")
        super().__init__(first)


def make_exception(seed):
    import asyncio
    import concurrent.futures

    rng = random.Random(seed)
    detail = atom(rng)
    detail = [detail, torch.arange(3), numpy.ones(2)][: rng.randint(1, 3)]
    kinds = [ValueError, KeyError, TimeoutError, StopIteration, StopAsyncIteration, GeneratorExit]
    kinds += [concurrent.futures.CancelledError, asyncio.CancelledError, MemoryError]
    kinds += [Falsy, Unprintable, Unhashable, Outside, Frozen]
    kinds += [lambda detail: OSError(2, "absent", "file"), lambda detail: NeedsTwo(detail, 2)]
    kinds += [lambda detail: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad")]
    kinds += [lambda detail: ExceptionGroup("group", [KeyError(detail), Falsy()])]
    error = rng.choice(kinds)(detail)
    if rng.random() < 0.3 and type(error) is not Frozen:
        error.add_note("a note")
        error.code = rng.random()
    return error


def raise_exception(seed):
    raise make_exception(seed)
