"""Gives each input back, under its name in lower case."""

import triton_python_backend_utils as pb_utils


def echo(tensor):
    if tensor.name() == "BF16":
        return pb_utils.Tensor.from_dlpack("bf16", tensor.to_dlpack())
    return pb_utils.Tensor(tensor.name().lower(), tensor.as_numpy())


class TritonPythonModel:
    def execute(self, requests):
        return [pb_utils.InferenceResponse([*map(echo, each.inputs())]) for each in requests]
