"""Who is making a client's call: what cancels it with the outer call, and what may wait for it.

clients.py sets the two hooks when it is imported, so that other interpreters pay nothing for them.
"""

import _thread
import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterator

import _torch_deploy_native as native


class Coroutine:
    """A call or a stream that runs on the event loop."""

    # That of the request that wants its next outcome.
    serial = 0
    task_id = 0

    def __init__(self) -> None:
        # Owns the calls of the tasks that it has started. One of those may be meant to outlive it.
        self.other_tasks = object()


# The serial of a plain call, a Coroutine, or its `other_tasks`.
Owner = object

# The tasks that a coroutine starts inherit it, and so do the threads of asyncio.to_thread.
coroutine: contextvars.ContextVar[Coroutine | None] = contextvars.ContextVar("call", default=None)
# Whether the running request keeps the interpreter until a coroutine has ended.
_is_loop_blocking = False
own_thread = _thread.get_ident()

# Gets an owner that has been interrupted, on any thread.
cancel_calls_of: Callable[[Owner], None] | None = None
# Says that the running request may wait for calls that others have made.
note_blocking: Callable[[], None] | None = None


@contextlib.contextmanager
def blocking_loop() -> Iterator[None]:
    """Meanwhile the running request may wait for any of the loop's tasks."""
    global _is_loop_blocking
    if note_blocking:
        note_blocking()
    outer, _is_loop_blocking = _is_loop_blocking, True
    try:
        yield
    finally:
        _is_loop_blocking = outer


def identify() -> tuple[Owner, int]:
    """Who owns a call that is made now, and the serial of what may wait for it, or 0 for any."""
    running = native.running_serial()
    if not (current := coroutine.get()):
        return running, running if _thread.get_ident() == own_thread else 0
    asyncio = sys.modules["asyncio"]
    is_other_task = asyncio._get_running_loop() and id(asyncio.current_task()) != current.task_id
    owner = current.other_tasks if is_other_task else current
    return owner, running if _is_loop_blocking else current.serial
