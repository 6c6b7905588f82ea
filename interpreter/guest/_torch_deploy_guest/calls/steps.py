"""The things that run inside the guard."""

from __future__ import annotations

import types
from typing import Any

from _torch_deploy_wire.parcel import Passing

from _torch_deploy_guest.calls import guard, objects
from _torch_deploy_guest.calls.call import Call


class Step:
    """A plain call. The other kinds change what they need to."""

    passing = Passing.MOVE

    def __init__(self, calls: list[Call]) -> None:
        self.calls = calls

    @classmethod
    def plan(cls, calls: list[Call]) -> list[Step]:
        planned: list[Step] = []
        for call in calls:
            try:
                call.decode()
                planned.append(cls([call]))
            except BaseException as error:
                call.fail(error)
        return planned

    def scope(self) -> guard.Scope:
        return guard.scope_of_calls()

    def run(self) -> list[Any]:
        """Returns a result for each call."""
        return [self.calls[0].invoke()]

    def fail(self, error: BaseException) -> list[Step]:
        """Returns what to run instead."""
        for call in self.calls:
            call.fail(error)
        return []


class Control(Step):
    """A call of the runtime's own, outside inference mode."""

    def scope(self) -> guard.Scope:
        return guard.NO_SCOPE


class Get(Control):
    def run(self) -> list[Any]:
        return [self.calls[0].callee()]


class _Stream:
    """An iterator, which has the thread's state to itself from its call to its end."""

    def __init__(self) -> None:
        self.iterator: Any = None
        self.state = guard.PrivateState()

    def __del__(self) -> None:
        with self.state.entered():
            try:
                if isinstance(self.iterator, types.GeneratorType):
                    self.iterator.close()
            finally:
                self.iterator = None


class OpenStream(Step):
    def __init__(self, calls: list[Call]) -> None:
        super().__init__(calls)
        self._stream = objects.kept[calls[0].request.result] = _Stream()

    def scope(self) -> guard.Scope:
        return self._stream.state.entered()

    def run(self) -> list[Any]:
        self._stream.iterator = iter(self.calls[0].invoke())
        return [None]


class NextItem(Step):
    """Its result is (item,), or () at the end."""

    def scope(self) -> guard.Scope:
        stream: _Stream = self.calls[0].callee()
        return stream.state.entered()

    def run(self) -> list[Any]:
        try:
            return [(next(self.calls[0].callee().iterator),)]
        except StopIteration:
            return [()]
