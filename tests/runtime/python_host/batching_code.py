"""Functions that treat their rows independently, and a few that cannot be batched."""

import collections
import dataclasses
import logging
import random
import types
import uuid

import numpy
import torch

Pair = collections.namedtuple("Pair", "doubled absent")
sizes = []


@dataclasses.dataclass(frozen=True)
class Output:
    scores: object
    extra: object


class Annotated(collections.UserDict):
    """As a tokenizer's output, it has rows in an attribute too."""


def annotated(x):
    result = Annotated(x=x + 1)
    result.firsts, result.version = x[:, 0].tolist(), 3
    return result


SHAPES = {
    "tensor": lambda x: x * 2,
    "same": lambda x: (x, x),
    "array": lambda x: numpy.asarray(x.tolist(), dtype="f8").reshape(x.shape) + 1,
    "topk": lambda x: x.topk(1),
    "named tuple": lambda x: Pair(x * 2, None),
    "dataclass": lambda x: Output(x.sum(1), {"b": x, "a": (x - 1,)}),
    "ordered": lambda x: collections.OrderedDict(z=x, y=x.sum(1)),
    "annotated": annotated,
    "records": lambda x: [{"total": float(row.sum())} for row in x],
    "strings": lambda x: numpy.array([f"{row.sum():09.2f}" for row in x], dtype="U9"),
    "time major": lambda x: x.t().contiguous().t(),
}


def transform(x, shape, scale=1, *, shift=0):
    sizes.append(len(x))
    if (x == -1).any():
        raise ValueError("a negative row")
    if isinstance(x, numpy.ndarray):
        x = torch.from_numpy(x)
    if isinstance(shift, list):
        shift = sum(shift)
    # Equal options that a function can tell apart.
    sign = 2 if str(scale) == "-0.0" else 3 if scale is True else 0
    return SHAPES[shape](x * scale + torch.as_tensor(shift).sum() + sign)


def table(columns):
    sizes.append(len(columns["age"]))
    return torch.stack(list(columns.values()), dim=1)


def without(texts, stop_words):
    sizes.append(len(texts))
    return [" ".join(word for word in text.split() if word not in stop_words) for text in texts]


def heads(x, count):
    return [x + head for head in range(count)]


def unbound(x):
    return list(x.t().contiguous().t())


def take_sizes():
    taken, sizes[:] = list(sizes), []
    return taken


class Billing:
    def __init__(self):
        self.charged = []

    def __call__(self, orders):
        for order in orders:
            self.charged.append(order["who"])
            order["price"] = 100 * int(order["price"])
        return [order["price"] for order in orders]

    def batch_size(self, x):
        return torch.full((len(x),), len(x))


def spin(rows):
    while True:
        pass


def _pooled(ids, mask):
    """Three wide, which is also one of the lengths."""
    return (ids * mask).sum(1, keepdim=True) * torch.arange(3)


def _running(ids, mask):
    return (ids * mask).cumsum(1) + (ids * mask).sum(1, keepdim=True)


def _fields(ids, mask):
    states = _running(ids, mask)[..., None] * torch.arange(4)
    return {"pooled": _pooled(ids, mask), "states": states, "all": (states + 1, states)}


# Each with what it needs trimmed.
PADDED_SHAPES = {
    "pooled": (_pooled, []),
    "tensor": (_running, [0]),
    "array": (lambda *both: _running(*both).numpy(), [0]),
    "lists": (lambda *both: _running(*both).tolist(), [0]),
    "by key": (_fields, ["states", "all", "absent"]),
    "by position": (_fields, [1, 2]),
    "tuple": (lambda *both: (_pooled(*both), _running(*both)), [1]),
    "named tuple": (lambda *both: Pair(_running(*both), None), ["doubled"]),
    "dataclass": (lambda *both: Output(_pooled(*both), {"a": _running(*both)}), ["extra"]),
}


def over_positions(ids, mask, shape, weights=None):
    sizes.append(tuple(ids.shape))
    ids, mask = torch.as_tensor(ids), torch.as_tensor(mask)
    if not (ids[mask == 0] == 7).all():
        raise ValueError("the padding is not the fill")
    return PADDED_SHAPES[shape][0](ids if weights is None else ids * weights[:, None], mask)


def as_seen(ids):
    sizes.append(ids.tolist())
    return ids


_buffer = torch.zeros(8, 3)


def into_a_buffer(ids):
    return _buffer[: len(ids)].copy_(ids.sum(1, keepdim=True))


def pairs(ids):
    return ids[:, :, None] * ids[:, None, :]


def like_bert(input_ids, attention_mask=None, token_type_ids=None, position_ids=None):
    sizes.append(len(input_ids))
    return input_ids.sum(1)


def lengths_of(rows):
    sizes.append([len(row) for row in rows])
    return [0] * len(rows)


def log(message):
    logging.getLogger("torch_deploy").warning(message)


def entities(texts):
    sizes.append(len(texts))
    return [[{"word": word} for word in text.split()] for text in texts]


def gru(layers):
    return torch.nn.GRU(4, 3, layers, batch_first=True).requires_grad_(False)


@dataclasses.dataclass
class Prediction:
    scores: object


class _WithSlot:
    __slots__ = ("note",)


@dataclasses.dataclass(slots=True)
class Slotted(_WithSlot):
    scores: object


# Each with whether a batch can give every caller its own.
ATTRIBUTES = {
    "nested": (lambda x: x.max(1), True),
    "same keys": (lambda x: {"scores": x + 1}, True),
    "outputs": (lambda x: [x, x + 1, x + 2], True),
    "as many labels as callers": (lambda x: ["a", "b", "c"], True),
    "object": (lambda x: types.SimpleNamespace(x=x), False),
    "text": (str, False),
    "transposed": (lambda x: x.t(), False),
}


def with_attribute(x, container, attribute):
    result = container(scores=x)
    result.note = ATTRIBUTES[attribute][0](x)
    return result


def mean(x):
    return x.float().mean(1)


def mean_in_an_object(x):
    return [types.SimpleNamespace(mean=each) for each in mean(x).tolist()]


def noisy_mean(x):
    return mean(x) + 0.01 * torch.rand(len(x))


def sum_of_pairs(x):
    """It drops a last position that has no neighbour, so padding changes only odd lengths."""
    return x[:, : x.shape[1] // 2 * 2].sum(1)


def refusing_zeros(x):
    return [sum(1 // n for n in row) for row in x.tolist()]


def padded_words(texts):
    return [max(len(text.split()) for text in texts)] * len(texts)


def twice(x):
    return (x.sum(1),) * 2


def consuming(x, option):
    return x.mul_(2).sum(1) + option.pop()


def _narrow(x):
    return x.to(torch.bfloat16)


_own_generator = numpy.random.default_rng(0)
INEXACT = {
    "multinomial": lambda x: torch.multinomial(x[:, :3], 1),
    "dropout": lambda x: torch.dropout(x[..., None].expand(-1, -1, 8), 0.5, True).sum(1),
    "random": lambda x: ["a" * random.randint(0, 9) for _ in x],
    "lengths": lambda x: [[0] * random.randint(0, 99) for _ in x],
    "own generator": lambda x: x[:, :8] + torch.from_numpy(_own_generator.random((len(x), 8))),
    "ids": lambda x: [{"id": uuid.uuid4(), "sum": row.sum().item()} for row in x],
    # Its rounding depends on the length, as that of kernels does.
    "bfloat16": lambda x: (_narrow(x.sum(1) / x.shape[1]).float() * x.shape[1]).tolist(),
}


def inexact(x, name):
    sizes.append(len(x))
    return INEXACT[name](x)
