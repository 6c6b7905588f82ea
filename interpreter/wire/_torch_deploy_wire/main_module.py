"""Functions and classes of the host's __main__. As with a process pool that spawns, an
interpreter runs that module again under another name, though only once it needs it."""

import functools
import os
import runpy
import sys
from types import ModuleType
from typing import Any

from _torch_deploy_wire import context

# The name that multiprocessing uses, which scripts already know not to start work under.
_GUEST_NAME = "__mp_main__"
NAMES = ("__main__", _GUEST_NAME)


@functools.cache
def describe() -> tuple[str, str] | None:
    """In the host: how to run its __main__, or None if it has no file."""
    main = sys.modules["__main__"]
    spec, path = getattr(main, "__spec__", None), getattr(main, "__file__", None)
    if spec and spec.name != "__main__":
        return "module", spec.name
    return ("path", os.path.abspath(path)) if path and os.path.isfile(path) else None


def check_importable() -> None:
    if context.index is None and describe() is None:
        raise TypeError(
            "it is defined in a __main__ that has no file (a prompt, a notebook or python -c),"
            " so interpreters cannot import it. Move it into a module"
        )


def adopt(description: tuple[str, str] | None, argv: list[str]) -> None:
    """In an interpreter: remembers what the host described."""
    sys.argv = argv
    context.main_module = description
    sys.modules.pop(_GUEST_NAME, None)


def _run(kind: str, name: str) -> None:
    if kind == "module":
        contents = runpy.run_module(name, run_name=_GUEST_NAME, alter_sys=True)
    else:
        contents = runpy.run_path(name, run_name=_GUEST_NAME)
    module = sys.modules[_GUEST_NAME] = ModuleType(_GUEST_NAME)
    vars(module).update(contents)


def module() -> ModuleType:
    if context.main_module is None:
        return sys.modules["__main__"]
    if _GUEST_NAME not in sys.modules:
        _run(*context.main_module)
    return sys.modules[_GUEST_NAME]


def find(name: str) -> Any:
    main = module()
    try:
        return functools.reduce(getattr, name.split("."), main)
    except AttributeError:
        raise AttributeError(
            f"The interpreter's copy of __main__ has no {name!r}. Define it at the top level,"
            ' outside `if __name__ == "__main__":`.'
        ) from None


class _Contents:
    """Lets a "module:name" lead into __main__."""

    def __getattr__(self, name: str) -> Any:
        return find(name)


contents = _Contents()
