"""What graph_choice_test.py runs in an interpreter."""

import copy
import warnings

import torch
from torch.autograd import forward_ad

from tests.runtime.python_host.graph_pretence_code import pretending


def layers():
    return [torch.nn.Linear(4, 4) for _ in range(16)]


class Updating(torch.nn.Sequential):
    def forward(self, state):
        state["x"] = super().forward(state["x"])


def tangent(part, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(x * part(forward_ad.make_dual(x, x))).tangent


def gradient(part, x):
    with torch.enable_grad():
        x = x.clone().requires_grad_()
        return torch.autograd.grad((x + part(x)).sum(), x)[0]


def updated(part, x):
    part(state := {"x": x})
    return state["x"]


def scripted():
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(torch.nn.ModuleList(layers()))


def sequence():
    return torch.nn.Sequential(*layers())


# How to make the part, and how the whole uses it.
USES = {
    "call": (sequence, lambda part, x: part(x)),
    "gradient": (sequence, gradient),
    "tangent": (sequence, tangent),
    "vmap": (sequence, lambda part, x: torch.vmap(part)(x)),
    "compile": (sequence, lambda part, x: torch.compile(part, backend="eager", fullgraph=True)(x)),
    "update": (lambda: Updating(*layers()), updated),
    "script": (scripted, lambda part, x: x + 1),
}


class Whole(torch.nn.Module):
    """Its second argument keeps it from having a graph."""

    def __init__(self, use):
        super().__init__()
        make, self.use = USES[use]
        self.part = make()

    def forward(self, x, _):
        return self.use(self.part, x)


def check_answers(use):
    from _torch_deploy_guest.replicas import replayed_modules

    model = Whole(use)
    plain = copy.deepcopy(model)
    with torch.no_grad(), pretending():
        replayed_modules._start_replaying(model, keeps_autograd=False)
        for x in torch.randn(4, 2, 4):
            torch.testing.assert_close(model(x, object()), plain(x, None))
