"""Reverses its input on the GPU, late, and says in PLACE where that input was."""

import json

import numpy as np
import torch
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.way = json.loads(args["model_config"])["parameters"]["WAY"]["string_value"]

    def execute(self, requests):
        with torch.cuda.stream(torch.cuda.Stream() if self.way == "side stream" else None):
            return [self.answer(each.inputs()[0]) for each in requests]

    def answer(self, given):
        taken = torch.from_dlpack(given.to_dlpack() if self.way == "capsule" else given).cuda()
        torch.cuda._sleep(50_000_000)
        result = (
            taken.view(torch.uint8).view(-1, taken.itemsize).flip(0).flatten().view(taken.dtype)
        )
        if self.way == "numpy":
            out = pb_utils.Tensor("OUT", result.cpu().numpy())
        else:
            exported = torch.to_dlpack(result) if self.way == "capsule" else result
            out = pb_utils.Tensor.from_dlpack("OUT", exported)
        place = pb_utils.Tensor("PLACE", np.array([given.is_cpu(), out.is_cpu()]))
        return pb_utils.InferenceResponse([out, place])
