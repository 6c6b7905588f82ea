"""Evaluates the expression in a request. Its value is what execute returns."""

import json

import numpy as np
import triton_python_backend_utils as pb_utils


def say(value):
    return [pb_utils.InferenceResponse([pb_utils.Tensor("OUT", np.array([repr(value)], object))])]


def attempt(function):
    try:
        return function()
    except Exception as error:
        return f"raises {type(error).__name__}"


def throw(error):
    raise error


def configured(change, **fields):
    given = {"name": "x", "data_type": "TYPE_FP32", "dims": [2], "optional": False}
    open_ended = {"name": "y", "data_type": "TYPE_INVALID", "dims": []}
    start = {"name": "m", "max_batch_size": 4, "input": [given], "output": [open_ended]}
    config = pb_utils.ModelConfig(json.dumps(start | fields))
    change(config)
    return config.as_dict()


class TritonPythonModel:
    def initialize(self, args):
        self.args = args
        self.kept = []

    def execute(self, requests):
        (request,) = requests
        (source,) = pb_utils.get_input_tensor_by_name(request, "SOURCE").as_numpy()
        return eval(source, globals() | {"self": self, "request": request})

    def finalize(self):
        pb_utils.Logger.log_info(f"finalized {self.args['model_instance_name']}")
