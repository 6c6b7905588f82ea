"""What graph_choice_test.py runs in an interpreter. A stand-in for a graph lets it use the CPU."""

import copy
import warnings
from unittest import mock

import torch
from torch.autograd import forward_ad


class StandIn:
    """As with a real graph, its replay gives only the values of the results."""

    replays, tolerance = 0, 1e-4

    def __init__(self, forward, arguments, pool, held):
        self.graph, self._forward = mock.Mock(), forward
        self.memory = mock.Mock(storages=[], have_changed=bool)
        self.result_structure = forward.run(arguments)[1]

    def replay(self, arguments):
        StandIn.replays += 1
        return self._forward.run([torch.tensor(each.tolist()) for each in arguments])[0]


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


def replays_with_right_answers(use):
    from _torch_deploy_guest.replicas import graph_checks, graph_replay, graphs

    def describe(leaf, *_):
        if not isinstance(leaf, torch.Tensor) or leaf.requires_grad:
            raise graphs.UncapturableError("an argument")
        return leaf.shape

    model, StandIn.replays = Whole(use), 0
    plain = copy.deepcopy(model)
    with (
        torch.no_grad(),
        mock.patch.multiple(graph_replay, Graph=StandIn, describe=describe),
        mock.patch.object(graph_checks, "describe", describe),
        mock.patch.multiple(
            torch.cuda, is_current_stream_capturing=lambda: False, graph_pool_handle=object
        ),
    ):
        graph_replay._start_replaying(model)
        for x in torch.randn(4, 2, 4):
            torch.testing.assert_close(model(x, object()), plain(x, None))
    return StandIn.replays
