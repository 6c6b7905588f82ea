import torch


def load():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 8192), torch.nn.Linear(8192, 2, bias=False))
