"""Which position and which name are the same parameter of a function."""

import inspect
import sys
from typing import Any

# A position or a name.
Key = int | str


def by_key(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[Key, Any]:
    return {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]


class Parameters:
    def __init__(self, function: Any) -> None:
        is_model = isinstance(function, getattr(sys.modules.get("torch.nn"), "Module", ()))
        try:
            found = dict(inspect.signature(function.forward if is_model else function).parameters)
        except (TypeError, ValueError):  # as for many built-in functions
            found = {}
        self._name_at = [name for name, p in found.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]

    def name_of(self, key: Key) -> Key:
        """A position stays if it has no name."""
        return self._name_at[key] if isinstance(key, int) and key < len(self._name_at) else key
