"""What `map` runs for each chunk."""

from collections.abc import Callable
from typing import Any


def call_each(function: Callable[..., Any], chunk: list[tuple[Any, ...]]) -> list[Any]:
    return [function(*args) for args in chunk]
