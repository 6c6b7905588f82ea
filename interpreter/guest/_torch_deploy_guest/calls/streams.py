"""The steps of a stream, which has its modes and context variables to itself."""

import contextvars
import types
from typing import Any

from _torch_deploy_guest.calls import guard, interruption, objects
from _torch_deploy_guest.calls.call import Call
from _torch_deploy_guest.calls.steps import LATER, Step


class _Stream:
    def __init__(self) -> None:
        with guard.scope_of_calls():
            self.state = guard.PrivateState()
        self.context = contextvars.copy_context()
        self._iterator: Any = None
        self._producer: Any = None

    def open(self, call: Call) -> bool | None:
        """Returns None unless it is asynchronous."""
        source = call.invoke()
        if hasattr(type(source), "__aiter__") or isinstance(source, types.CoroutineType):
            with interruption.only_if():
                from _torch_deploy_guest.coroutines.producer import Producer

                self._producer = Producer(source, iterates=True)
            return True
        self._iterator = iter(source)
        return None

    def report_end(self, serial: int) -> None:
        self._producer.close()
        self._producer.report_end(serial)

    def next_item(self, call: Call) -> Any:
        """(item,), or () at the end."""
        if producer := self._producer:
            producer.want(call.request.serial)
            producer.call = call
            return producer.take() if producer.run(blocks=not call.request.may_suspend) else LATER
        try:
            return (next(self._iterator),)
        except StopIteration:
            return ()

    def __del__(self) -> None:
        if self._producer:
            self._producer.close()
        with self.state.entered():
            try:
                if isinstance(self._iterator, types.GeneratorType):
                    self.context.run(self._iterator.close)
            finally:
                self._iterator = None


def close(number: int, serial: int) -> None:
    """The host calls this. With a serial, it is told once the stream's cleanup has ended."""
    if serial:
        objects.kept[number].report_end(serial)
    objects.drop(number)


class OpenStream(Step):
    def __init__(self, calls: list[Call]) -> None:
        super().__init__(calls)
        self._stream = _Stream()
        objects.keep(calls[0].request.result, self._stream)

    def scope(self) -> guard.Scope:
        return self._stream.state.entered()

    def run(self) -> list[Any]:
        return [self._stream.context.run(self._stream.open, self.calls[0])]


class NextItem(Step):
    def scope(self) -> guard.Scope:
        stream: _Stream = self.calls[0].callee()
        return stream.state.entered()

    def run(self) -> list[Any]:
        stream: _Stream = self.calls[0].callee()
        return [stream.context.run(stream.next_item, self.calls[0])]
