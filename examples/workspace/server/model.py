"""What the interpreters of norm.cc run."""

import torch


def norm(*numbers: float) -> float:
    return float(torch.tensor(numbers).norm())
