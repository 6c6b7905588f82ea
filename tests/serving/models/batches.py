"""Describes itself, answers with the size of its batch, and refuses negative numbers."""

import asyncio

import numpy as np
import triton_python_backend_utils as pb_utils


def answer(request, batch):
    values = pb_utils.get_input_tensor_by_name(request, "IN").as_numpy()
    if values.min() < 0:
        error = pb_utils.TritonError(f"{values.min()} < 0", pb_utils.TritonError.INVALID_ARG)
        return pb_utils.InferenceResponse(error=error)
    return pb_utils.InferenceResponse([pb_utils.Tensor("OUT", values * np.int32(batch))])


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "IN", "data_type": "TYPE_INT32", "dims": [1]})
        config.add_output({"name": "OUT", "data_type": "TYPE_INT32", "dims": [1]})
        config.set_max_batch_size(4)
        config.set_dynamic_batching()
        return config

    async def execute(self, requests):
        await asyncio.sleep(0)
        return [answer(request, len(requests)) for request in requests]
