"""What a model.py imports, under the names of Triton's Python backend."""

import sys
from typing import Any

from _torch_deploy_triton import c_api
from _torch_deploy_triton.errors import TritonError, TritonModelException, missing
from _torch_deploy_triton.inference import InferenceRequest, InferenceResponse
from _torch_deploy_triton.model import get_model_dir
from _torch_deploy_triton.model_config import (
    ModelConfig,
    get_input_config_by_name,
    get_output_config_by_name,
    using_decoupled_model_transaction_policy,
)
from _torch_deploy_triton.tensor import Tensor
from _torch_deploy_triton.tensor_types import (
    TRITON_STRING_TO_NUMPY,
    deserialize_bytes_tensor,
    numpy_to_triton_type,
    serialize_byte_tensor,
    triton_string_to_numpy,
    triton_to_numpy_type,
)

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2

MetricFamily = missing("MetricFamily (custom metrics)")
PreferredMemory = missing("PreferredMemory (calls to other models, BLS)")
is_model_ready = missing("is_model_ready (calls to other models, BLS)")
load_model = missing("load_model")
unload_model = missing("unload_model")


def __getattr__(name: str) -> Any:
    raise AttributeError(f"The torch_deploy backend has no {__name__}.{name}.")


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    return next((each for each in inference_request.inputs() if each.name() == name), None)


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    return next((each for each in inference_response.output_tensors() if each.name() == name), None)


def _log(level: int, message: str) -> None:
    if c_api.is_logged(level):
        caller = sys._getframe(2)
        file = caller.f_code.co_filename
        c_api.server.LogMessage(level, c_api.encoded(file), caller.f_lineno, c_api.encoded(message))


class Logger:
    """Writes to the server's log."""

    INFO, WARNING, ERROR, VERBOSE = range(4)

    @staticmethod
    def log(message: str, level: int = INFO) -> None:
        _log(level, message)

    @staticmethod
    def log_info(message: str) -> None:
        _log(Logger.INFO, message)

    @staticmethod
    def log_warn(message: str) -> None:
        _log(Logger.WARNING, message)

    @staticmethod
    def log_error(message: str) -> None:
        _log(Logger.ERROR, message)

    @staticmethod
    def log_verbose(message: str) -> None:
        _log(Logger.VERBOSE, message)
