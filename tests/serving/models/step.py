"""Applies the function of the utils.py beside it."""

import triton_python_backend_utils as pb_utils
import utils


class TritonPythonModel:
    def execute(self, requests):
        results = (utils.apply(each.inputs()[0].as_numpy()) for each in requests)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUT", each)]) for each in results]
