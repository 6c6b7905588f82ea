"""What python_state_test.py runs in an interpreter, which has the watch's native half."""

import collections
import dataclasses
import logging
import sys
import types

import numpy
import torch


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 1.0


class Packed(torch.nn.Parameter):
    pass


class Ignored:
    calls = 0


def make_module():
    module, offset = torch.nn.Sequential(torch.nn.Linear(40, 40), torch.nn.Dropout()), [0]
    module[0].active, module[0].on, module[0].off = "a", ["x"], ["y"]
    module.scales, module.flag, module.merged = {"a": 0.0}, 1, set()
    module.ordered, module.queue = collections.OrderedDict(a=1, b=2), collections.deque()
    module.config = types.SimpleNamespace(inner=(Slotted(), collections.deque([1])))
    module.temperature, module.table = torch.tensor(1.0), numpy.ones(2)
    module.shift, module.log, module.own = (
        lambda x: x + offset[0],
        logging.getLogger("a"),
        Ignored(),
    )
    module.packed, module.sparse = Packed(torch.ones(2000)), torch.eye(2).to_sparse()
    module.shallow, module.deep = torch.zeros(2000), torch.zeros([4] * 6)
    module.lazy = torch.nn.UninitializedParameter()
    vars(module[1])["parent"] = module
    return module


def watch_of(module):
    from _torch_deploy_guest.replicas.python_state import StateWatch

    return StateWatch(module, Ignored)


def is_noticed(change):
    module = make_module()
    watch = watch_of(module)
    before = watch.current()
    assert watch.current() is before
    exec(change, {"m": module, "torch": torch})
    return watch.current() != before


MODEL = """
import torch
import settings

SCALE, LATE, COUNT = 1, 1, 0


class Options:
    shift = 0


def scaled(x):
    return [x * SCALE for _ in range(1)][0]


class Base(torch.nn.Module):
    gain = limit = dynamic = 1

    @property
    def late(self):
        return LATE

    def count(self):
        global COUNT
        COUNT += 1


class Model(Base):
    def forward(self, x):
        from lazy import BIAS

        x = scaled(x) * self.gain * self.late * getattr(self, "dynamic")
        return x + Options.shift + settings.OFFSET + BIAS
"""


def what_differs_after(change):
    """Whether the state does, and whether the answer does."""
    sources = {"settings": "OFFSET = UNUSED = 0", "lazy": "BIAS = 0", "model": MODEL}
    for name, source in sources.items():
        sys.modules[name] = types.ModuleType(name)
        exec(source, vars(sys.modules[name]))
    module = torch.nn.Sequential(sys.modules["model"].Model())
    watch = watch_of(module)
    state, answer = watch.current(), module(torch.ones(()))
    exec(change, vars(sys.modules["model"]))
    return watch.current() != state, bool(module(torch.ones(())) != answer)


def digests_with(names):
    module = make_module()
    watch, digests = watch_of(module), []
    for name in names:
        module[0].on = [name * 50]
        digests.append(watch.current().digest)
    return digests


def is_same_after_a_call_and_foreign_changes():
    module = make_module()
    watch = watch_of(module)
    before = watch.current()
    module(torch.ones(40))
    module.log.setLevel(logging.ERROR)
    module.own.calls += 1
    module[0].weight.data += 1  # A graph reads this memory anew.
    return watch.current() is before
