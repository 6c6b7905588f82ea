"""An interruption lets a call clean up, never gets lost, and leaves no lock held."""

import pytest
import torch_deploy

from tests.runtime.pools import deadlines_code as code
from tests.runtime.pools.waits_code import LONG, eventually


@pytest.fixture(scope="module")
def shared():
    with torch_deploy.Pool(1, devices="cpu") as opened:
        yield opened


@pytest.fixture
def take_events(shared):
    take = shared.lookup(code.take_events).with_options(timeout=LONG)
    take()
    return take


def time_out(call, *args, after=0.5):
    with pytest.raises(TimeoutError):
        call.with_options(timeout=after)(*args)


@pytest.mark.parametrize("concurrency", [1, 2])
@pytest.mark.parametrize("method", ["sleep", "wait", "block"])
def test_except_exception_rolls_back(shared, take_events, method, concurrency):
    bank = shared.replicate(code.Bank, concurrency=concurrency)
    shared.submit(code.asyncio.sleep, 0).result()
    time_out(bank.attr(method))
    assert eventually(take_events) == [True]
    assert bank.attr("total")() == 10


def test_a_call_that_goes_on_is_stopped_again_and_again(shared, take_events):
    time_out(shared.replicate(code.Stubborn).attr("catch"), (1, 2))
    assert take_events() == ["CallInterrupted", "Interrupted", "Interrupted"]


@pytest.mark.parametrize("concurrency", [1, 2])
def test_so_is_a_coroutine(shared, take_events, concurrency):
    time_out(shared.replicate(code.Stubborn, concurrency=concurrency).attr("retry"))
    assert eventually(take_events) == ["ended"]


def test_both_exceptions_come_before_it_is_taken_to_be_stuck():
    with torch_deploy.Pool(stuck_after=1, devices="cpu") as pool:
        time_out(pool.replicate(code.Stubborn).attr("catch"), (1, 0))
        assert pool.submit(code.take_events).result() == ["CallInterrupted"]


def test_a_finalizer_runs_to_its_end_first(shared, take_events):
    time_out(shared.lookup(code.drop_connections))
    events = take_events()
    assert 0 < events.count("whole") >= events.count("made") - 1
    assert events[-2:] != ["made", "made"]


def test_it_is_not_lost_where_python_ignores_exceptions(shared, take_events):
    time_out(shared.lookup(code.drop_with_callbacks))
    assert take_events() == []


@pytest.mark.parametrize("kind", ["queue", "event", "semaphore", "condition", "logging"])
def test_no_lock_of_the_standard_library_stays_held(shared, kind):
    locks = shared.replicate(code.Locks)
    for _ in range(40):
        time_out(locks.attr("spin"), kind, after=0.005)
        assert locks.attr("are_free").with_options(timeout=LONG)(kind)
