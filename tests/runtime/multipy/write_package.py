"""Writes a torch.package whose model's code exists nowhere else."""

import sys
from types import ModuleType

import torch
from torch.package import PackageExporter

SOURCE = """
import torch

class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 3)
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, input, scale=1.0):
        self.calls += 1
        return self.linear(input) * scale

    def features(self):
        return self.linear.in_features
"""


def write(path):
    module = sys.modules["packaged_model"] = ModuleType("packaged_model")
    exec(SOURCE, vars(module))
    model, example = module.Scaled(), torch.rand(2, 4)
    with PackageExporter(path) as package:
        package.extern("torch.**")
        package.save_source_string("packaged_model", SOURCE)
        package.save_pickle("model", "model.pkl", model, dependencies=False)
        package.save_pickle("model", "example.pkl", (example, model.linear(example).detach()))
        package.save_text("extra", "note", "text")
        package.save_binary("extra", "blob", b"\xff\x00")
    del sys.modules["packaged_model"]
