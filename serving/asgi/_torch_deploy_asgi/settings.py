"""What the supervisor tells a process, and the process its workers, when it starts them."""

import sys
from typing import Any, NamedTuple


class Settings(NamedTuple):
    # The arguments of uvicorn.Config.
    uvicorn: dict[str, Any]
    argv: list[str]
    supervisor_pid: int
    # Descriptors.
    listener: int
    table: int
    # For each of the process's workers: its row of the table, and its number in the server.
    rows: list[int]
    numbers: list[int]
    # Likewise for the batch interpreters that it may have.
    batch_rows: list[int]
    batch_numbers: list[int]
    # How many of those start with the workers. If 0, they wait for a batched function.
    batch_interpreters_at_once: int
    cuda_graphs: bool
    # As --devices has it.
    device: str | None
    loads_in_turns: bool


def say(message: str) -> None:
    """For a process. uvicorn's logging would cost it memory."""
    sys.stderr.write(f"torch-deploy: {message}\n")
