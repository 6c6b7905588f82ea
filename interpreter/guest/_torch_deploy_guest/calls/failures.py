"""Describes an exception for the host."""

import os
import traceback

from _torch_deploy_wire.errors import GuestError

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))
_MODULE_REMEDY = (
    ". Add the target that has it to the binary's py_deps (deps, for a Python host),"
    " or its folder to the pool's python_paths."
)


def _as_utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def describe(error: BaseException) -> tuple[str, str, str]:
    """Returns the type's name as a traceback prints it, the message, and the traceback."""
    if type(error) is GuestError:
        return error.type, error.message, ""
    name = type(error).__qualname__
    if type(error).__module__ not in ("builtins", "__main__"):
        name = f"{type(error).__module__}.{name}"
    frames = vars(BaseException)["__traceback__"].__get__(error)
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER):
        frames = frames.tb_next
    try:
        details = traceback.TracebackException(type(error), error, frames)
        message, lines = str(details), list(details.format())
    except BaseException:  # It asks the exception for attributes, which runs that class's code.
        message, lines = "", [*traceback.format_tb(frames), name]
    if isinstance(error, ModuleNotFoundError) and message.startswith("No module named"):
        message += _MODULE_REMEDY
    return _as_utf8(name), _as_utf8(message), _as_utf8("".join(lines))
