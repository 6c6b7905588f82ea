"""The things that run inside the guard."""

from __future__ import annotations

from types import CoroutineType
from typing import Any

from _torch_deploy_wire.parcel import Passing

from _torch_deploy_guest.calls import guard, interruption
from _torch_deploy_guest.calls.call import Call

# In place of a result: the call is suspended.
LATER = object()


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
        return [awaited(self.calls[0].invoke(), self.calls[0])]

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


class Resume(Control):
    """Starts the coroutine of a call that was suspended, or fetches its outcome."""

    def run(self) -> list[Any]:
        from _torch_deploy_guest.coroutines.producer import waiting

        (call,) = self.calls
        producer = waiting[call.request.result]
        suspended = producer.call
        if not producer.run(blocks=False):
            return [LATER]
        vars(call).update(vars(suspended), reply=None)
        return [producer.take()]


def awaited(value: Any, call: Call) -> Any:
    """The value itself, unless it is a coroutine. Then its result, or LATER."""
    if type(value) is not CoroutineType:
        return value
    with interruption.only_if():  # From here on, the coroutine is cancelled instead.
        from _torch_deploy_guest.coroutines.producer import Producer

        producer = Producer(value, iterates=False)
        producer.want(call.request.serial)
        if call.request.may_suspend:  # It starts once the host has a permit for it.
            producer.call = call
            return LATER
        producer.run(blocks=True)
        return producer.take()
