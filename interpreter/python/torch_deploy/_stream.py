"""The items of an iterator that runs in an interpreter."""

from __future__ import annotations

from typing import Any, Self

from torch_deploy._core import native
from torch_deploy._future import Callee, Future


class Stream:
    """The items of an iterator, for `for` or `async for`. Each is computed when it is asked for.

    It holds its interpreter until it ends, fails, or is closed or dropped.
    """

    def __init__(self, stream: native.Stream, callee: Callee) -> None:
        self._stream, self._callee = stream, callee
        self._opening: native.Task | None = stream.opening()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            if opening := self._opening:
                self._callee._wait_for(opening)
                self._opening = None
            item = self._callee._wait_for(task) if (task := self._stream.next()) else ()
        except BaseException as error:
            self._close_after(error)
            raise
        return self._only(item, StopIteration)

    async def __anext__(self) -> Any:
        try:
            if opening := self._opening:
                await Future(opening, self._callee)
                self._opening = None
            item = await Future(task, self._callee) if (task := self._stream.next()) else ()
        except BaseException as error:
            self._close_after(error)
            raise
        return self._only(item, StopAsyncIteration)

    def _close_after(self, error: BaseException) -> None:
        self.close()
        if isinstance(error, StopIteration | StopAsyncIteration):  # It would look like the end.
            raise RuntimeError(f"The stream's function raised {type(error).__name__}") from error

    def _only(self, item: tuple[Any, ...], end: type[Exception]) -> Any:
        if item:
            return item[0]
        self._stream.close(True)
        raise end

    def close(self) -> None:
        """Interrupts the item under way, and runs the generator's `finally` blocks."""
        self._opening = None
        self._stream.close(False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
