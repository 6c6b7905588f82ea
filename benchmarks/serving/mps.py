"""NVIDIA's Multi-Process Service, under which processes run kernels at once and not in turns."""

import contextlib
import os
import subprocess
from collections.abc import Iterator

CONTROL = "nvidia-cuda-mps-control"


@contextlib.contextmanager
def running(folder: str) -> Iterator[dict[str, str]]:
    """Only for processes with the variables that it yields. It changes no setting of the GPU."""
    variables = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
    environment = os.environ | variables

    def ask(command: str) -> str:
        return subprocess.check_output(CONTROL, input=command, env=environment, text=True)

    subprocess.run([CONTROL, "-d"], env=environment, check=True)
    try:
        yield variables
        if not ask("get_server_list\n").strip():
            raise RuntimeError("MPS started no server, so the processes ran without it.")
    finally:
        ask("quit\n")
