import torch
from twice import twice


def test_it_doubles_a_tensor():
    assert twice(torch.arange(3)).tolist() == [0, 2, 4]
