"""Functions and classes that an interpreter cannot import: lambdas, closures, and a notebook's.

cloudpickle takes them apart. It is imported only once there is one.
"""

import dis
import functools
import io
import sys
from types import CodeType, FunctionType
from typing import Any

from _torch_deploy_wire import main_module

_HEAP_TYPE = 1 << 9


def is_importable(value: Any) -> bool:
    """`value` is a function or a class of the host."""
    module = getattr(value, "__module__", None)
    if module == "__main__" and main_module.describe() is None:
        return False
    found: Any = sys.modules.get(module or "")
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    # A class of native code is either found or beyond help.
    return found is value or (isinstance(value, type) and not value.__flags__ & _HEAP_TYPE)


def reduce_borrowed_class(kind: Any) -> Any:
    """In an interpreter: a class that came by value goes back as the host's own."""
    cloudpickle = sys.modules.get("cloudpickle.cloudpickle")
    number = cloudpickle and cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS.get(kind)
    return (_lent_class, (number,)) if number else NotImplemented


def _lent_class(number: str) -> Any:
    return sys.modules["cloudpickle.cloudpickle"]._DYNAMIC_CLASS_TRACKER_BY_ID[number]


class Reducer:
    """For one pickle."""

    def __init__(self) -> None:
        try:
            import cloudpickle
        except ImportError:
            raise TypeError(
                "interpreters cannot import it, so it needs the package cloudpickle. Install that,"
                " or move it to the top level of a module"
            ) from None
        self._pickler = cloudpickle.Pickler(io.BytesIO())

    def reduce(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type):
            if is_importable(value) and value.__module__ == "__main__":
                return NotImplemented  # cloudpickle would copy the script's too.
            reduced = self._pickler.reducer_override(value)
            if isinstance(value, FunctionType) and reduced is not NotImplemented:
                _refuse_assigned_globals(value.__code__)
            return reduced
        reduce = self._pickler.dispatch_table.get(type(value))
        return reduce(value) if reduce else NotImplemented


@functools.lru_cache
def _refuse_assigned_globals(code: CodeType) -> None:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "STORE_GLOBAL":
            raise TypeError(
                f"{code.co_name} assigns the global {instruction.argval!r}, but each call would get"
                " a copy of its globals, as interpreters cannot import it. Move it to the top level"
                " of a module, or keep the state in an object from replicate()"
            )
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            _refuse_assigned_globals(inner)
