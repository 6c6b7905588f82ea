import kernels.square  # noqa: F401
import torch


def square(number):
    return torch.ops.example.square(torch.tensor(number)).item()
