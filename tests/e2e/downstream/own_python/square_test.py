import torch

from kernels import square  # noqa: F401  # isort: skip
from server import model

assert torch.ops.example.square(torch.tensor(model.norm(3.0, 4.0))) == 25
