"""What soak_test.cc calls."""

import torch


class Model:
    def __init__(self, version):
        self.version = version
        self.weights = torch.full((256, 1024), 2.0)

    def __call__(self, rows):
        return rows * self.weights[0, 0]

    def tag(self, number):
        return number, self.version


def count_from(start):
    yield from range(start, start + 10)


def spin():
    while True:
        pass
