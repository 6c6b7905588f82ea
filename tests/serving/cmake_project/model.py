import torch


def load():
    torch.manual_seed(0)
    return torch.nn.Linear(3, 2)
