"""The functions that entry.cc calls."""

import atexit
import sys
from types import FrameType

from _torch_deploy_native import run
from _torch_deploy_wire.tensors import Message

from _torch_deploy_guest.boot import forks  # noqa: F401 - it registers itself
from _torch_deploy_guest.calls.call import Call, Reply
from _torch_deploy_guest.calls.operations import OPERATIONS
from _torch_deploy_guest.calls.tensor_calls import call_with_tensors


def dispatch(
    serial: int,
    operation: str,
    target: int,
    path: str,
    result: int,
    stream: int | None,
    messages: list[Message],
) -> list[Reply]:
    try:
        if operation == "call" and (reply := call_with_tensors(serial, target, path, messages[0])):
            return [reply]
        if operation == "batch":
            from _torch_deploy_guest.calls.batching import call_in_batches

            return call_in_batches([Call(message, stream) for message in messages], target, path)
        request = Call(messages[0], stream)
        try:
            value = run(serial, OPERATIONS[operation], request, target, path, result)
        except BaseException as error:
            return [request.fail(error)]
        return [request.succeed(value)]
    finally:
        _flush()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 - contextlib.suppress would cost every call a microsecond
            stream.flush()
        except Exception:  # closed, or None: no fault of this call
            pass


def is_importing(thread: int) -> bool:
    frame: FrameType | None = sys._current_frames().get(thread)
    while frame and frame.f_code.co_filename != "<frozen importlib._bootstrap>":
        frame = frame.f_back
    return frame is not None


def stop() -> None:
    # These end the workers of concurrent.futures, which the handlers of atexit would wait for.
    for function in reversed(getattr(sys.modules.get("threading"), "_threading_atexits", [])):
        function()
    atexit._run_exitfuncs()
    _flush()
