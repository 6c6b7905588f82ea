"""What the supervisor tells a process, and the process its workers, when it starts them."""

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
    # As --devices has it.
    device: str | None
    loads_in_turns: bool
