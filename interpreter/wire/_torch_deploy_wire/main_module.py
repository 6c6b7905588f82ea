"""Functions and classes of the host's __main__. As with a process pool that spawns, an
interpreter runs that module again under another name, though only once it needs it."""

import functools
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# The name that multiprocessing uses, which scripts already know not to start work under.
GUEST_NAME = "__mp_main__"
NAMES = ("__main__", GUEST_NAME)

# A module's name if it was run with -m, and its file.
Description = tuple[str | None, str]
_description: Description | None = None
_script: ModuleType | None = None
# An interpreter's hook, which gets the script's path as it begins to run.
before_run: Callable[[str], object] = bool


@functools.cache
def describe() -> Description | None:
    """In the host: how to run its __main__, or None if it has no file."""
    main = sys.modules["__main__"]
    spec, path = getattr(main, "__spec__", None), getattr(main, "__file__", None)
    if spec and spec.name != "__main__":
        return spec.name, path or ""
    return (None, os.path.abspath(path)) if path and os.path.isfile(path) else None


def adopt(description: Description | None) -> None:
    """In an interpreter: starts an empty __main__ for leases, which leads to the script."""
    global _description, _script
    _description, _script = description, None
    main = sys.modules["__main__"] = sys.modules[GUEST_NAME] = ModuleType("__main__")
    if description:
        name, main.__file__ = description  # By these, a spawned child finds the script too.
        main.__spec__ = ModuleSpec(name, None) if name else None
        vars(main)["__getattr__"] = _find_unless_probed


def _find_unless_probed(name: str) -> Any:
    if name.startswith("__"):  # Libraries ask every module for such names.
        raise AttributeError(name)
    return find(name)


def _run(name: str | None, path: str) -> ModuleType:
    import multiprocessing  # noqa: F401 - its import takes GUEST_NAME over, so it goes first
    import runpy

    before_run(path)
    if name:
        contents = runpy.run_module(name, run_name=GUEST_NAME, alter_sys=True)
    else:
        contents = runpy.run_path(path, run_name=GUEST_NAME)
    script = sys.modules[GUEST_NAME] = ModuleType(GUEST_NAME)
    vars(script).update(contents)
    return script


def module() -> ModuleType:
    global _script
    if _description is None:
        return sys.modules["__main__"]
    if _script is None:
        _script = ModuleType(GUEST_NAME)  # for what the script asks of itself while it runs
        try:
            _script = _run(*_description)
        except BaseException:
            _script = None
            raise
    return _script


def find(name: str) -> Any:
    main = module()
    try:
        return functools.reduce(getattr, name.split("."), main)
    except AttributeError:
        raise AttributeError(
            f"The interpreter's copy of __main__ has no {name!r}. Define it at the top level,"
            ' outside `if __name__ == "__main__":`.'
        ) from None
