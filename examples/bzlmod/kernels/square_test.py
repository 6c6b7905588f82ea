import kernels.square  # noqa: F401
import torch


def test_square() -> None:
    assert torch.ops.example.square(torch.tensor([2, 3])).tolist() == [4, 9]
