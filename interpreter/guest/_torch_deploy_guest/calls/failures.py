"""Describes an exception for the host."""

import os
import traceback

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))
_MODULE_REMEDY = (
    ". Add the target that has it to the binary's py_deps (deps, for a Python host),"
    " or its folder to the pool's python_paths."
)


def _as_utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def describe(error: BaseException) -> tuple[str, str, str]:
    """Returns the type's name as a traceback prints it, the message, and the traceback."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER):
        frames = frames.tb_next
    details = traceback.TracebackException(type(error), error, frames)
    name = type(error).__qualname__
    if type(error).__module__ not in ("builtins", "__main__"):
        name = f"{type(error).__module__}.{name}"
    message = str(details)
    if isinstance(error, ModuleNotFoundError) and message.startswith("No module named"):
        message += _MODULE_REMEDY
    return _as_utf8(name), _as_utf8(message), _as_utf8("".join(details.format()))
