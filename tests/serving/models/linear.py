"""Keeps one layer in a global, and one in each instance."""

import torch
import triton_python_backend_utils as pb_utils

torch.manual_seed(0)
FIRST = torch.nn.Linear(4, 1024)


class TritonPythonModel:
    def initialize(self, args):
        self.second = torch.nn.Linear(1024, 1024)

    @torch.no_grad()
    def execute(self, requests):
        results = (self.second(FIRST(torch.from_dlpack(each.inputs()[0]))) for each in requests)
        tensors = (pb_utils.Tensor.from_dlpack("OUT", each) for each in results)
        return [pb_utils.InferenceResponse([each]) for each in tensors]
