"""The exceptions of the Python host."""


class PoolError(RuntimeError):
    """The base class of a pool's errors. Raised itself if a pool cannot start or is misused."""


class PoolClosed(PoolError):
    """The pool, or the object, has been closed."""


class PoolBroken(PoolError):
    """No call can work any more, as after a sticky CUDA error. Restart the process."""


class InterpreterLost(PoolError):
    """The interpreter that the call needs is stuck, or has left the pool."""


class QueueFull(PoolError):
    """The call was refused, because `queue_limit` calls are waiting already."""


class GuestError(Exception):
    """Stands in for an interpreter's exception that cannot be raised in the host.

    That is SystemExit, KeyboardInterrupt, or one that cannot be unpickled. `type` and `message`
    describe the original.
    """

    def __init__(self, type: str, message: str) -> None:
        super().__init__(type, message)
        self.type = type
        self.message = message

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"


class GuestTraceback(Exception):
    """The `__cause__` of an interpreter's exception. Its text is the traceback there."""
