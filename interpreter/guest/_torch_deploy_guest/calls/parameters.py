"""Which position and which name are the same parameter of a function."""

import inspect
import sys
import weakref
from types import MethodType
from typing import Any

# A position or a name.
Key = int | str


def by_key(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[Key, Any]:
    return dict(enumerate(args), **kwargs)


def _positional_names(function: Any) -> list[str]:
    try:
        found = inspect.signature(function).parameters
    except (TypeError, ValueError):  # as for many built-in functions
        return []
    return [name for name, each in found.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]


# Asking takes as long as all else in a batch. For a function: its names, bound and unbound.
_known = weakref.WeakKeyDictionary[Any, dict[bool, list[str]]]()


class Parameters:
    def __init__(self, function: Any) -> None:
        is_model = isinstance(function, getattr(sys.modules.get("torch.nn"), "Module", ()))
        function = function.forward if is_model else function
        is_bound = isinstance(function, MethodType)
        try:
            names = _known.setdefault(function.__func__ if is_bound else function, {})
        except TypeError:  # It has no hash, or no weak reference.
            names = {}
        if is_bound not in names:
            names[is_bound] = _positional_names(function) if function is not None else []
        self._name_at = names[is_bound]

    def name_of(self, key: Key) -> Key:
        """A position stays if it has no name."""
        return self._name_at[key] if isinstance(key, int) and key < len(self._name_at) else key
