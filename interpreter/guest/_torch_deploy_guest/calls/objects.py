"""The objects that this interpreter keeps for the host, by number."""

import importlib
import itertools
import sys
from typing import Any

# The host numbers what it asks us to keep. Our own numbers start where its never reach.
_handle_numbers = itertools.count(1 << 62)
kept: dict[int, Any] = {}


def new_handle_number() -> int:
    return next(_handle_numbers)


def resolve(number: int, path: str) -> Any:
    """Follows a dotted path from a kept object, or "module:path" if the number is 0."""
    if number:
        found = kept[number]
    else:
        module, colon, path = path.partition(":")
        if not colon or not module:
            raise ValueError(f"{module + colon + path!r} is not of the form 'package.module:name'")
        found = sys.modules.get(module) or importlib.import_module(module)
    for name in path.split("."):
        if name:
            found = getattr(found, name)
    return found
