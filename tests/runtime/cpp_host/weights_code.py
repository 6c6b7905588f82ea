"""Models for the tests of shared weights."""

import torch
import torch_deploy

loads = []
# On the CPU a weight of less than a page stays private.
ROWS, COLUMNS = 2048, 4
TABLE_BYTES = ROWS * COLUMNS * 4


class Model(torch.nn.Module):
    """Has tied weights, a strided view, bf16, and a buffer."""

    def __init__(self, seed=0, device="cpu"):
        super().__init__()
        torch.manual_seed(seed)
        self.embedding = torch.nn.Embedding(ROWS, COLUMNS, device=device)
        self.head = torch.nn.Linear(COLUMNS, ROWS, bias=False, device=device)
        self.head.weight = self.embedding.weight
        self.window = torch.nn.Parameter(self.embedding.weight.detach()[3:11:2].t())
        self.scale = torch.nn.Parameter(torch.rand(ROWS, dtype=torch.bfloat16, device=device))
        self.register_buffer("calls", torch.zeros(1, device=device))

    def forward(self, tokens):
        self.calls += 1
        hidden = self.embedding(tokens.to(self.calls.device))
        return (self.head(hidden) * self.scale + (hidden @ self.window).sum()).cpu()

    def addresses(self):
        """Without data_ptr(), which on a GPU would copy a shared weight."""
        return {
            name: torch._C._data_address(each) + each.storage_offset() * each.itemsize
            for name, each in self.state_dict().items()
        }


def differing_model():
    return Model(seed=torch_deploy.interpreter_index())


def from_shared(seed=0, device="cpu"):
    def load():
        loads.append(seed)
        if seed < 0:
            raise FileNotFoundError("no such weights")
        return {name: each.detach() for name, each in Model(seed, device).named_parameters()}

    model = Model(seed=99, device=device)
    weights = torch_deploy.shared("weights", load)
    model.load_state_dict(weights, strict=False, assign=True)
    model.head.weight = model.embedding.weight
    return model


def take_loads():
    taken, loads[:] = list(loads), []
    return taken


def ones(mib, device):
    return torch.nn.ParameterList(torch.ones(2**18, device=device) for _ in range(mib))
