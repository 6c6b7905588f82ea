"""A model of Triton's repository: its configuration, and its model.py."""

import ctypes
import importlib
import json
import os
import sys
from typing import Any

from _torch_deploy_triton import c_api
from _torch_deploy_triton.c_api import backend, server
from _torch_deploy_triton.errors import TritonModelException, refuse
from _torch_deploy_triton.model_config import ModelConfig, using_decoupled_model_transaction_policy

_CONFIG_VERSION = 1
_folder = ""


def get_model_dir() -> str:
    return _folder


class Model:
    def __init__(self, library: int, handle: int) -> None:
        c_api.connect(library)
        self._handle = handle
        self.name: str = backend.ModelName(handle).decode()
        self.version = str(backend.ModelVersion(handle))
        self.repository = os.fsdecode(backend.ModelRepository(handle)[1])

    def config(self) -> str:
        message = backend.ModelConfig(self._handle, _CONFIG_VERSION)
        text = ctypes.string_at(*server.MessageSerializeToJson(message)).decode()
        server.MessageDelete(message)
        return text

    def load_class(self) -> Any:
        """Imports as the Python backend does, so both `import utils` and relative imports work."""
        global _folder
        _folder = os.path.join(self.repository, self.version)
        file = json.loads(self.config())["default_model_filename"] or "model.py"
        if not file.endswith(".py") or not os.path.isfile(path := os.path.join(_folder, file)):
            raise TritonModelException(f"There is no Python file {file} in {_folder}.")
        sys.path += [os.path.dirname(path), self.repository]
        module = f"{self.version}/{file.removesuffix('.py')}".replace("/", ".")
        return importlib.import_module(module).TritonPythonModel

    def auto_complete(self) -> None:
        if not (complete := getattr(self.load_class(), "auto_complete_config", None)):
            return
        if not isinstance(completed := complete(ModelConfig(self.config())), ModelConfig):
            raise TritonModelException("auto_complete_config must return a ModelConfig.")
        text = json.dumps(completed.as_dict()).encode()
        message = server.MessageNewFromSerializedJson(text, len(text))
        try:
            backend.ModelSetConfig(self._handle, _CONFIG_VERSION, message)
        finally:
            server.MessageDelete(message)


def configure(library: int, handle: int) -> None:
    """Completes the configuration, and refuses one that cannot work."""
    model = Model(library, handle)
    if "EXECUTION_ENV_PATH" in json.loads(model.config())["parameters"]:
        refuse("EXECUTION_ENV_PATH, as all its models use TORCH_DEPLOY_PACKAGES")
    if backend.ModelAutoCompleteConfig(handle):
        model.auto_complete()
    if using_decoupled_model_transaction_policy(json.loads(model.config())):
        refuse("decoupled responses")
