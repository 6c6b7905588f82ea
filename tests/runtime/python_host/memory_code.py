"""What memory_test.py runs in the interpreters."""

import numpy
import torch
import torch_deploy

HARMS = {
    "write": lambda x: x.fill_(-1),
    "grow": lambda x: x.resize_(1_000_000),
    "free": lambda x: x.untyped_storage().resize_(0),
    "move": lambda x: x.share_memory_(),
    "replace": lambda x: x.set_(torch.zeros(3, device=x.device)),
}


def harm(tensor, how):
    """Then reuses whatever memory that has freed."""
    HARMS[how](tensor)
    return len([torch.full((1000,), -1.0, device=tensor.device) for _ in range(200)])


def address(value):
    return value.data_ptr() if isinstance(value, torch.Tensor) else value.ctypes.data


class Keeper:
    def __init__(self, value=None, device="cpu"):
        self.value = torch.full((1000,), 7.0, device=device) if value is None else value

    def keep(self, value):
        self.value = value

    def lend(self):
        return torch_deploy.lend(self.value)

    def harm(self, how):
        harm(self.value, how)

    def reach(self, way):
        """Something that leads to the kept memory."""
        self.storage, self.array = None, None
        if way == "storage":
            fresh = self.value.clone()
            self.storage, self.value = fresh.untyped_storage(), None
            return fresh
        if way == "array":
            self.array = self.value.numpy()
            return torch.from_numpy(self.array)
        self.container = {"view": [self.value[:500]]}
        return {"itself": self.value, "view": self.value[:500], "container": self.container}[way]

    def overwrite(self):
        self.storage.fill_(0) if self.storage else self.value.fill_(0)


def halve(weight):
    return Keeper(weight.mul_(0.5))


def fresh(kind):
    value = {
        "tensor": lambda: torch.ones(100),
        "transposed": lambda: torch.ones(10, 10).t(),
        "trained": lambda: torch.ones(100, requires_grad=True).exp(),
        "array": lambda: numpy.ones(100),
        "reshaped array": lambda: numpy.ones(100).reshape(10, 10),
    }[kind]()
    return {"value": [value], "address": address(value)}


def centre(window):
    window -= window.mean()
    return window
