"""Coroutines and streams run, and with `concurrency` they take turns."""

import asyncio
import functools
import itertools
import re
import time

import pytest
import torch_deploy

from tests.runtime.pools import models_code, torch_code
from tests.runtime.pools.waits_code import LONG, eventually


@pytest.fixture(params=[1, 8], ids=["alone", "in turns"])
def model(request, lone):
    return lone.replicate(models_code.Model, concurrency=request.param)


def is_at_gate(pool):
    return re.search(r"waits_code.py.*, in wait\n", pool.stacks()[0])


def events_of(pool):
    return eventually(pool.lookup(models_code.take_events))


def test_async_functions_run(lone, model):
    assert lone.submit(models_code.echo_over_socket, "hello").result() == "hello"
    assert lone.submit(asyncio.sleep, 0.01, "slept").result() == "slept"
    assert list(model.attr("later").map(range(30))) == list(range(0, 60, 2))
    assert list(model.attr("later_rows").batched().map([[1], [2, 3]])) == [[2], [4, 6]]
    assert lone.replicate(models_code.load_later, (3,))(2) == 6
    with lone.acquire() as python:
        assert python.local(model).attr("later")(4, 0.01) == 8


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("error", [KeyError("a"), SystemExit(3), asyncio.CancelledError()])
def test_an_exception_arrives_as_from_a_plain_function(lone, concurrency, error):
    raising = lone.replicate(functools.partial, (models_code.raise_later,), concurrency=concurrency)
    raised = raising.submit(error).exception()
    assert type(raised) is (torch_deploy.GuestError if type(error) is SystemExit else type(error))
    assert "in raise_later" in str(raised.__cause__)


@pytest.mark.parametrize("concurrency", [1, 5])
def test_no_more_than_concurrency_take_turns(lone, concurrency):
    model = lone.replicate(models_code.Model, concurrency=concurrency)
    futures = [model.attr("later").submit(number, 0.2 / concurrency**0.5) for number in range(12)]
    assert [future.result() for future in futures] == list(range(0, 24, 2))
    assert model.attr("most_active").get() == concurrency
    assert (model.stats().calls, lone.stats().calls) == (13, 13)


def test_a_plain_call_runs_while_coroutines_wait_for_it(lone):
    model = lone.replicate(models_code.Model, concurrency=2)
    waiting = [model.attr("until_released").submit() for _ in range(5)]
    eventually(lambda: lone.stats().queue_depth == 3 and waiting[-1].running())
    assert not waiting[0].cancel()
    model.attr("release")()
    assert [future.result(LONG) for future in waiting] == ["released"] * 5


def test_a_deadline_cancels_a_coroutine(lone, model):
    assert model.attr("later")(0) == 0
    events_of(lone)
    with pytest.raises(TimeoutError, match="in interpreter 0"):
        model.attr("later").with_options(timeout=0.5)(7, 3600)
    assert events_of(lone) == [7]
    assert model.attr("active").get() == 0


def test_an_interruption_ends_a_coroutine_that_blocks_and_spares_the_others(lone, gate):
    model = lone.replicate(models_code.Model, concurrency=2)
    other = model.attr("until_released").submit()
    blocking = model.attr("block").submit(gate.wait)
    eventually(lambda: is_at_gate(lone))
    blocking.cancel(interrupt=True)
    model.attr("release").with_options(timeout=LONG)()
    assert other.result(LONG) == "released"


def test_a_coroutine_that_will_not_stop_has_its_interpreter_replaced(gate):
    with torch_deploy.Pool(1, stuck_after=0.3) as pool:
        model = pool.replicate(models_code.Model, concurrency=2)
        blocking = model.attr("block").submit(gate.ignore_interruptions)
        eventually(lambda: is_at_gate(pool))
        blocking.cancel(interrupt=True)
        assert model.attr("later").with_options(timeout=LONG)(1) == 2
        assert pool.stats().replacements == 1


def test_an_async_generator_streams_fails_and_closes(lone, model):
    stream = model.attr("count_later").stream("a", 2)
    assert [next(stream), next(stream)] == [("a", 0), ("a", 1)]
    with pytest.raises(KeyError):
        next(stream)
    assert events_of(lone) == ["a"]
    with model.attr("count_later").stream("b") as stream:
        assert next(stream) == ("b", 0)
    assert events_of(lone) == ["b"]


@pytest.mark.parametrize("method", ["count", "count_later"])
def test_200_slow_readers_on_two_interpreters_leave_calls_answered(pool, method):
    model = pool.replicate(models_code.Model, concurrency=100)
    streams = [model.attr(method).stream(name) for name in range(200)]
    for number in range(3):
        assert [next(stream) for stream in streams] == [(name, number) for name in range(200)]
        assert model(number) == number * 2
        assert pool.submit(abs, -1).result() == 1
    one_more = model.attr(method).with_options(timeout=0.2).stream("late")
    with pytest.raises(TimeoutError, match="waited for an interpreter"):
        next(one_more)
    streams.pop().close()
    assert next(model.attr(method).stream("next")) == ("next", 0)


def test_a_coroutine_behind_idle_streams_is_refused_by_name(lone):
    model = lone.replicate(models_code.Model, concurrency=2)
    streams = [model.attr("count").stream(name) for name in "ab"]
    assert list(map(next, streams)) == [("a", 0), ("b", 0)]
    with pytest.raises(torch_deploy.PoolError, match="paused stream"):
        model.attr("later")(1)


def test_a_streams_context_variables_are_its_own(lone):
    model = lone.replicate(models_code.Model)
    with model.attr("count").stream("a") as stream:
        assert next(stream) == ("a", 0)
        assert lone.lookup("tests.runtime.pools.models_code:request.get")() is None


def test_closing_waits_for_coroutines(lone, model):
    futures = [model.attr("later").submit(number, 0.01) for number in range(20)]
    lone.close()
    assert [future.result(0) for future in futures] == list(range(0, 40, 2))


def test_a_background_task_runs_until_the_pool_closes(lone, tmp_path):
    path = tmp_path / "file"
    lone.submit(models_code.start_in_background, path).result()
    eventually(lambda: path.exists() and path.read_text() == "ran")
    busy = lone.stats().busy_seconds
    time.sleep(0.2)
    eventually(lambda: lone.stats().busy_interpreters == 0)
    assert lone.stats().busy_seconds[0] < busy[0] + 0.2
    lone.close()
    assert path.read_text() == "cancelled"


def test_each_coroutine_has_its_own_modes(lone):
    moody, modes = lone.replicate(torch_code.Moody, concurrency=8), lone.lookup(torch_code.modes)
    plain = modes()
    kinds = itertools.islice(itertools.cycle(["none", "no_grad", "inference", "autocast"]), 12)
    futures = [moody.submit(kind) for kind in kinds]
    while not futures[-1].done():
        assert modes() == plain
    assert [future.result() for future in futures] == [(True, plain)] * 12


@pytest.mark.parametrize("value", [0, 1.5, None])
def test_a_bad_concurrency_is_named(lone, value):
    with pytest.raises((TypeError, ValueError), match="concurrency must be"):
        lone.replicate(models_code.Model, concurrency=value)
