"""What a graph's replay must notice in a module."""

import collections
import dataclasses
import logging
import sys
import types

import numpy
import pytest
import torch
from _torch_deploy_guest.replicas.python_state import StateWatch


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
    module.config = types.SimpleNamespace(inner=(Slotted(), collections.deque([1])))
    module.temperature, module.table = torch.tensor(1.0), numpy.ones(2)
    module.shift, module.log, module.own = (
        lambda x: x + offset[0],
        logging.getLogger("a"),
        Ignored(),
    )
    module.packed, module.sparse = Packed(torch.ones(2000)), torch.eye(2).to_sparse()
    module.lazy = torch.nn.UninitializedParameter()
    vars(module[1])["parent"] = module
    return module


CHANGES = [
    "m[0].active = 'b'",
    "m[0].on[0] = 'z'",
    "m[0].off.insert(0, m[0].on.pop())",
    "m[0].new = None",
    "del m[0].off",
    "m.scales['a'] = -0.0",
    "m.scales['b'] = m.scales.pop('a')",
    "m.flag = True",
    "m.merged.add('a')",
    "m.config.inner[0].scale = 2.0",
    "m.config.inner[1].append(1)",
    "m.temperature.data += 1",
    "m.table[1] = 3",
    "m.shift.__closure__[0].cell_contents[0] = 1",
    "m.shift = abs",
    "m[1].eval()",
    "m[1] = torch.nn.ReLU()",
    "m[0].register_forward_hook(print)",
    "m[0].weight = torch.nn.Parameter(m[0].weight.clone())",
    "m[0].weight.data = m[0].weight.clone()",
    "m.packed.data = m.packed.clone()",
    "m.packed.scale = 2",
    "m.sparse = m.sparse * 2",
    "m[1].__class__ = torch.nn.AlphaDropout",
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_gives_another_state(change):
    module = make_module()
    watch = StateWatch(module, Ignored)
    before = watch.current()
    assert watch.current() is before
    exec(change, {"m": module, "torch": torch})
    assert watch.current() != before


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


@pytest.fixture
def code(monkeypatch):
    sources = {"settings": "OFFSET = UNUSED = 0", "lazy": "BIAS = 0", "model": MODEL}
    for name, source in sources.items():
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
        exec(source, vars(sys.modules[name]))
    return vars(sys.modules["model"])


@pytest.mark.parametrize(
    "change",
    [
        "SCALE = 2",
        "LATE = 2",
        "scaled = lambda x: -x",
        "Base.gain = 2",
        "Model.gain = 2",
        "Base.dynamic = 2",
        "Model.forward = lambda self, x: -x",
        "Options.shift = 1",
        "settings.OFFSET = 1",
        "import lazy; lazy.BIAS = 1",
        "Base.limit = 2",
        "settings.UNUSED = 1",
        "Model().count()",
        "NEW = 1",
    ],
)
def test_a_global_or_a_class_gives_another_state_if_the_answer_changes(code, change):
    module = torch.nn.Sequential(code["Model"]())
    watch = StateWatch(module, Ignored)
    state, answer = watch.current(), module(torch.ones(()))
    exec(change, code)
    assert (watch.current() == state) == (module(torch.ones(())) == answer)


def test_a_former_state_is_known_again():
    module = make_module()
    watch, states = StateWatch(module, Ignored), []
    for name in "abab":
        module[0].on = [name * 50]
        states.append(watch.current())
    assert states[0] == states[2] != states[1] == states[3]


def test_a_call_and_what_is_not_the_modules_change_nothing():
    module = make_module()
    watch = StateWatch(module, Ignored)
    before = watch.current()
    module(torch.ones(40))
    module.log.setLevel(logging.ERROR)
    module.own.calls += 1
    module[0].weight.data += 1  # A graph reads this memory anew.
    assert watch.current() is before
