"""What sharing_test.py runs in the interpreters."""

import gc
import weakref

import numpy
import torch
import torch_deploy
from torch.testing._internal.two_tensor import TwoTensor


def add_through_data(model):
    model.scale.data += 1


USUAL_WRITES = {
    "data": add_through_data,
    "load": lambda model: model.load_state_dict({"scale": model.scale + 1}, strict=False),
    "init": lambda model: torch.nn.init.zeros_(model.scale),
}
WRITES = USUAL_WRITES | {
    "view": lambda model: model.scale.data[:9].zero_(),
    "state_dict": lambda model: model.state_dict()["scale"].zero_(),
    "out": lambda model: torch.neg(model.scale, out=model.scale),
}


@torch.no_grad()
def write(model, how):
    WRITES[how](model)


def replace_and_write(model):
    model.scale.data = model.scale.data.clone()
    add_through_data(model)
    with torch.no_grad():
        model.scale.add_(1)


def halved(device):
    def load():
        return torch.full((2,), 8.0, device=device), numpy.full((2, 3), 8.0).T, torch.ones(0)

    values = torch_deploy.shared("w", load)
    for value in values:
        value *= 0.5
    return [value.tolist() for value in values]


def lazy_and_wrapped(device):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64, False, device), torch.nn.LazyLinear(2))
    parts = (torch.full((100,), n, dtype=torch.int8, device=device) for n in (1, 2))
    model.wrapped = torch.nn.Parameter(TwoTensor(*parts), requires_grad=False)
    return model


def scattered(device):
    """Keeps its models as a script would, and returns none of them."""
    global LINEAR, VIEW, SKELETON
    torch.manual_seed(0)
    LINEAR = torch.nn.Linear(10, 10, False, device)
    VIEW = LINEAR.weight.detach()[1]
    SKELETON = torch.nn.Linear(5, 5, device="meta")
    scattered.script = torch.jit.script(torch.nn.Linear(20, 20, False, device))
    scattered.bare = torch.nn.Parameter(torch.rand(30, device=device))
    gc.freeze()
    garbage = [torch.nn.Linear(7, 7, device=device)]
    garbage.append(garbage)
    return torch_deploy.AllModels()


def view_follows_and_model_can_go():
    global LINEAR
    follows, model = VIEW.data_ptr() == LINEAR.weight[1].data_ptr(), weakref.ref(LINEAR)
    del LINEAR
    return follows and model() is None


def quantized():
    model = torch.nn.Sequential(torch.nn.Linear(256, 256))
    return torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, dtype=torch.qint8)


def frozen():
    return torch.jit.freeze(torch.jit.script(torch.nn.Linear(4, 4).eval()))
