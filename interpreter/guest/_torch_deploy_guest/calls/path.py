"""The one way that every request takes: decode, enter the guard, run, leave the guard, encode."""

from collections.abc import Callable
from typing import Any

from _torch_deploy_wire.tensors import Message

from _torch_deploy_guest.calls import guard, sources, steps, streams
from _torch_deploy_guest.calls.call import Call, Reply
from _torch_deploy_guest.calls.request import Request
from _torch_deploy_guest.calls.steps import Step

sources.watch()


def _plan_batches(calls: list[Call]) -> list[Step]:
    from _torch_deploy_guest.calls.batching import plan

    return plan(calls)


def _plan_warm_up(calls: list[Call]) -> list[Step]:
    from _torch_deploy_guest.calls.batching import WarmUp

    return WarmUp.plan(calls)


def _plan_factory(calls: list[Call]) -> list[Step]:
    from _torch_deploy_guest.replicas.creation import Create

    return Create.plan(calls)


# Each decodes the calls, and returns the steps that answer them.
_OPERATIONS: dict[str, Callable[[list[Call]], list[Step]]] = {
    "batch": _plan_batches,
    "call": Step.plan,
    "control": steps.Control.plan,
    "create": _plan_factory,
    "get": steps.Get.plan,
    "next_item": streams.NextItem.plan,
    "open_stream": streams.OpenStream.plan,
    "resume": steps.Resume.plan,
    "update": Step.plan,
    "warm_up": _plan_warm_up,
}


def answer(request: Request, messages: list[Message]) -> list[Reply | None]:
    calls = [Call(request, message) for message in messages]
    for call in calls:
        try:
            call.receive()
        except BaseException as error:
            call.fail(error)
    pending = _OPERATIONS[request.operation]([call for call in calls if not call.reply])[::-1]
    while pending:
        step = pending.pop()
        try:
            results: list[Any] = guard.run(request.serial, step.run, step.scope())
        except BaseException as error:
            pending += step.fail(error)[::-1]
            continue
        for call in step.calls[::-1]:
            try:
                if results[-1] is steps.LATER:
                    call.suspend()
                else:
                    call.succeed(results.pop(), step.passing)
            except BaseException as error:
                call.fail(error)
    return [call.reply for call in calls]
