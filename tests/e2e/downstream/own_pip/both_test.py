import helper
import torch


def test_wheels_of_both_kinds():
    assert torch.ones(helper.SIZE).sum() == 3


if __name__ == "__main__":
    test_wheels_of_both_kinds()
