"""What a graph's replay must notice in a module."""

import pytest
import torch_deploy

from tests.runtime.python_host import python_state_code as code


@pytest.fixture(scope="module")
def run():
    with torch_deploy.Pool(1) as pool:
        yield lambda *call: pool.submit(*call).result()


CHANGES = [
    "m[0].active = 'b'",
    "m[0].on[0] = 'z'",
    "m[0].off.insert(0, m[0].on.pop())",
    "m[0].new = None",
    "del m[0].off",
    "m.scales['a'] = -0.0",
    "m.scales['b'] = m.scales.pop('a')",
    "m.flag = True",
    "m.ordered.move_to_end('a')",
    "m.queue.append(1)",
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
    "m[0].weight.data = m[0].weight.data.t()",
    "m[0].weight.data = m[0].weight.data[1:]",
    "m[0].weight.data = m[0].weight.data[:1]",
    "m[0].weight.untyped_storage().resize_(1 << 20)",
    "m.deep.data = m.deep.view(torch.int32)",
    "torch.utils.swap_tensors(m.shallow, torch.zeros(2000))",
    "m.deep.transpose_(4, 5)",
    "m.shallow.data = m.shallow.view(torch.int32)",
    "m.packed.data = m.packed.clone()",
    "m.packed.scale = 2",
    "m.sparse = m.sparse * 2",
    "m[1].__class__ = torch.nn.AlphaDropout",
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_gives_another_state(run, change):
    assert run(code.is_noticed, change)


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
def test_a_global_or_a_class_gives_another_state_if_the_answer_changes(run, change):
    state_differs, answer_differs = run(code.what_differs_after, change)
    assert state_differs == answer_differs


def test_a_former_state_is_known_again(run):
    digests = run(code.digests_with, "abab")
    assert digests[0] == digests[2] != digests[1] == digests[3]


def test_a_call_and_what_is_not_the_modules_change_nothing(run):
    assert run(code.is_same_after_a_call_and_foreign_changes)
