"""One instance of a model: the user's TritonPythonModel, and the calls to it."""

import json
import time
import traceback
from types import CoroutineType
from typing import Any

import torch_deploy
from _torch_deploy_asgi.load_turns import LoadTurns
from triton_python_backend_utils import Logger

from _torch_deploy_triton import c_api
from _torch_deploy_triton.errors import TritonError, TritonModelException, refuse
from _torch_deploy_triton.inference import InferenceRequest, InferenceResponse
from _torch_deploy_triton.model import Model

# What backend.cc sends for a request: a response, or an error's code and message.
Answer = int | tuple[int, bytes]


class Instance:
    def __init__(
        self, library: int, handle: int, name: str, kind: str, gpu: int, takes_turns: bool
    ) -> None:
        model = Model(library, handle)
        config = json.loads(model.config())
        self._name, self._has_batches = name, config["max_batch_size"] > 0
        self._takes_gpu_inputs = not _is_on(config, "FORCE_CPU_ONLY_INPUT_TENSORS", "yes")
        cuda_graphs = _is_on(config, "CUDA_GRAPHS", "no")
        self._loop: Any = None
        with LoadTurns("/proc/self", torch_deploy.share_models, from_the_start=takes_turns):
            self._python = model.load_class()()
            if hasattr(self._python, "is_ready"):
                refuse("a model's is_ready")
            if hasattr(self._python, "initialize"):
                self._python.initialize(
                    {
                        "model_config": model.config(),
                        "model_instance_device_id": str(gpu),
                        "model_instance_kind": kind,
                        "model_instance_name": name,
                        "model_name": model.name,
                        "model_repository": model.repository,
                        "model_version": model.version,
                    }
                )
        torch_deploy.share_models(cuda_graphs)

    def finalize(self) -> None:
        if hasattr(self._python, "finalize"):
            self._python.finalize()

    def execute(self, *handles: int) -> tuple[int, int, int, list[Answer]]:
        """Returns the batch's rows, when the model began and ended, and an answer for each."""
        requests: list[InferenceRequest] = []
        answers: dict[int | None, Answer] = {}
        for handle in handles:
            try:
                requests.append(InferenceRequest.read(handle, self._takes_gpu_inputs))
            except Exception as error:
                answers[handle] = _answer_of(self._error_of(error))
        start = time.monotonic_ns()
        try:
            responses = self._run(requests) if requests else []
        except (Exception, SystemExit) as error:
            responses = [InferenceResponse(error=self._error_of(error))] * len(requests)
        end = time.monotonic_ns()
        for request, response in zip(requests, responses, strict=True):
            answers[request.handle] = self._answer(request, response)
            request.handle = None
        return sum(map(self._rows_of, requests)), start, end, [answers[each] for each in handles]

    def _run(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        responses = self._python.execute(list(requests))
        if isinstance(responses, CoroutineType):
            import asyncio

            self._loop = self._loop or asyncio.new_event_loop()
            responses = self._loop.run_until_complete(responses)
        if not isinstance(responses, list):
            raise TritonModelException(f"execute must return a list, not {type(responses)}.")
        if len(responses) != len(requests):
            raise TritonModelException(
                f"execute returned {len(responses)} responses for {len(requests)} requests."
            )
        for each in responses:
            if not isinstance(each, InferenceResponse):
                raise TritonModelException(f"execute returned {type(each)} for a response.")
        return responses

    def _answer(self, request: InferenceRequest, response: InferenceResponse) -> Answer:
        try:
            return _answer_of(failure) if (failure := response.error()) else response.write(request)
        except Exception as error:
            return _answer_of(self._error_of(error))

    def _rows_of(self, request: InferenceRequest) -> int:
        inputs = request.inputs()
        return inputs[0].shape()[0] if self._has_batches and inputs else 1

    def _error_of(self, error: BaseException) -> TritonError:
        if isinstance(error, c_api.CallFailed):
            return TritonError(str(error), error.code)
        # Clients may match how the Python backend's message starts.
        start = f"Failed to process the request(s) for model '{self._name}', message:"
        trace = "".join(traceback.format_exception(error))
        Logger.log_error(message := f"{start} {type(error).__name__}: {error}\n\n{trace}")
        return TritonError(message)


def _is_on(config: dict[str, Any], name: str, default: str) -> bool:
    value: str = config["parameters"].get(name, {"string_value": default})["string_value"]
    if value not in ("yes", "no"):
        raise TritonModelException(f'{name} must be "yes" or "no", and not {value!r}.')
    return value == "yes"


def _answer_of(error: TritonError) -> Answer:
    return error.code(), c_api.encoded(error.message())
