"""Waits end, stuck interpreters are replaced, and the pool can say where they are."""

import concurrent.futures
import contextlib
import ctypes
import itertools
import signal

import pytest
import torch_deploy

from tests.runtime.pools import models_code, waits_code
from tests.runtime.pools.waits_code import LONG, eventually

# The interpreter writes to it after its test has ended.
MUTEX = ctypes.create_string_buffer(64)
# The standard library has functions of that name too.
AT_GATE = f'waits_code.py", line {waits_code.Gate.wait.__code__.co_firstlineno + 1}, in wait'


@pytest.fixture
def watched():
    records = []
    with torch_deploy.Pool(2, stuck_after=0.3, log_sink=records.append) as pool:
        pool.records = records
        yield pool


def interrupt(pool, future, place):
    eventually(lambda: any(place in stack for stack in pool.stacks()))
    assert future.cancel(interrupt=True)


def get_stuck(pool, gate, target=None):
    count = pool.stats().replacements
    stuck = (target or pool).lookup("tests.runtime.pools.waits_code:Gate.ignore_interruptions")
    interrupt(pool, stuck.submit(gate), AT_GATE)
    eventually(lambda: pool.stats().replacements > count)


@pytest.mark.parametrize("kind", waits_code.WAITS)
def test_an_interruption_ends_a_wait_and_no_later_one(lone, kind):
    lone.submit(waits_code.get_endings).result()
    interrupt(lone, lone.submit(waits_code.wait_in, kind), "in wait_in\n  File")
    assert lone.submit(waits_code.get_endings).result(LONG) == ["caught", kind]


def test_a_wait_ends_though_the_opening_thread_blocks_every_signal():
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        pool = torch_deploy.Pool()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with pool:
        interrupt(pool, pool.submit(waits_code.wait_in, "sleep"), "<lambda>")
        assert pool.submit(abs, -1).result(LONG) == 1


def test_a_timeout_says_where_the_call_was(lone, gate):
    lone.submit(waits_code.get_endings).result()
    running = lone.lookup(waits_code.größe).with_options(timeout=1).submit(gate)
    with pytest.raises(TimeoutError, match="waited for an interpreter"):
        lone.lookup(abs).with_options(timeout=0.01)(1)
    line = waits_code.größe.__code__.co_firstlineno + 1
    first, outer, inner = str(running.exception()).splitlines()
    assert "ran in interpreter 0" in first
    assert outer.endswith(f'waits_code.py", line {line}, in größe')
    assert inner.endswith("in wait")


def test_one_that_keeps_its_gil_is_seen_and_replaced(watched):
    mutex, libc = MUTEX, ctypes.CDLL(None)
    libc.pthread_mutex_lock(mutex)
    try:
        assert watched.stacks() == ["", ""]
        interrupt(watched, watched.submit(waits_code.keep_gil, ctypes.addressof(mutex)), "keep_gil")
        assert watched.lookup(models_code.index).with_options(timeout=LONG).call_all() == [0, 1]
        assert (watched.stats().replacements, watched.stats().failure) == (1, None)
        warning = eventually(lambda: watched.records)[0]
        assert "set aside" in warning.message
        assert "in keep_gil" in warning.message
    finally:
        libc.pthread_mutex_unlock(mutex)


def test_sampling_a_running_interpreter_shows_only_real_frames(lone):
    source = "def f(n):\n return eval('f(n - 1)') if n else 0\nwhile True: f(20)"
    with lone.acquire() as python, concurrent.futures.ThreadPoolExecutor() as threads:
        running = threads.submit(python.exec, source, timeout=2)
        lines = set()
        while not running.done():
            lines.update(lone.stacks()[0].splitlines())
    assert '  File "<string>", line 2, in f' in lines


def test_a_replacement_has_every_replica_and_its_changes(watched, gate):
    watched.lookup(models_code.set_up).update(colour="red")
    model = watched.replicate(models_code.Model, (3,))
    for _ in range(2):
        model.attr("add").update(1)
    watched.replicate(models_code.Model).close()
    get_stuck(watched, gate)
    assert model.call_all(1) == [5, 5]
    settings = watched.lookup(models_code.get_settings).call_all()
    assert sorted(len(each["order"]) for each in settings) == [1, 2]
    assert [each["colour"] for each in settings] == ["red", "red"]


def test_its_handles_streams_and_lease_fail_by_name(gate):
    with torch_deploy.Pool(1, stuck_after=0.3) as pool:
        model = pool.replicate(models_code.Model, concurrency=4)
        _, handle = pool.lookup(models_code.make_counter)(5)
        stream = model.attr("count").stream("a")
        assert (handle(), next(stream)) == (5, ("a", 0))
        awaiting = model.attr("until_released").submit()
        eventually(awaiting.running)
        get_stuck(pool, gate)
        for use in (handle, stream.__next__, awaiting.result, lambda: model(handle)):
            with pytest.raises(torch_deploy.InterpreterLost, match=r"(?s)set aside.*in wait"):
                use()
        with pool.acquire(LONG) as python:
            get_stuck(pool, gate, python)
            with pytest.raises(torch_deploy.InterpreterLost):
                python.eval("1")
            assert model(2) == 4


def test_calls_that_wait_behind_it_are_answered(gate):
    with torch_deploy.Pool(1, stuck_after=0.3) as pool:
        stuck = pool.submit(gate.ignore_interruptions)
        waiting = [pool.submit(abs, -number) for number in range(20)]
        interrupt(pool, stuck, AT_GATE)
    assert [future.result(0) for future in waiting] == list(range(20))


def test_one_that_stops_in_time_stays(gate):
    with torch_deploy.Pool(1, stuck_after=LONG) as pool:
        interrupt(pool, pool.submit(gate.ignore_interruptions), AT_GATE)
        gate.open()
        assert pool.submit(abs, -1).result() == 1
        assert pool.stats().replacements == 0


def test_replacements_have_a_limit_and_then_calls_fail_by_name(gate):
    with torch_deploy.Pool(1, stuck_after=0.01, log_sink=lambda record: None) as pool:
        for _ in range(17):
            assert pool.stats().failure is None
            get_stuck(pool, gate)
        with pytest.raises(torch_deploy.InterpreterLost, match="16 others"):
            pool.submit(abs, 1).result(LONG)
        assert "Restart the process" in pool.stats().failure


def test_a_failed_replacement_is_reported_and_resize_tries_again(watched, gate, tmp_path):
    model = watched.replicate(models_code.Model, (2, tmp_path / "forbidden"))
    (tmp_path / "forbidden").touch()
    get_stuck(watched, gate)
    assert "FileExistsError" in eventually(lambda: watched.stats().failure)
    assert model.call_all(1) == [2]
    (tmp_path / "forbidden").unlink()
    watched.resize(2)
    assert (model.call_all(1), watched.stats().failure) == ([2, 2], None)


def test_close_with_a_timeout_cancels_what_is_left(pool, gate):
    stuck, sleeping = (
        pool.submit(gate.ignore_interruptions),
        pool.submit(waits_code.wait_in, "sleep"),
    )
    waiting = pool.submit(abs, 1)
    pool.close(timeout=0.1)
    assert [future.cancelled() for future in (stuck, sleeping, waiting)] == [True] * 3


def test_close_with_a_timeout_lets_calls_finish(pool):
    futures = [pool.submit(abs, -number) for number in range(9)]
    pool.close(timeout=LONG)
    assert [future.result(0) for future in futures] == list(range(9))


def test_a_log_record_has_the_exception_and_the_extra_fields(watched):
    watched.submit(models_code.log_failure).result()
    (record,) = eventually(lambda: watched.records)
    assert record.message.startswith("It failed\nTraceback")
    assert isinstance(record.exception, KeyError)
    assert "in log_failure" in str(record.exception.__cause__)
    assert record.extra == {"request": 7, "tags": ["a"], "odd": "{1, 2}", "ratio": "nan"}


def test_each_object_has_its_own_stats(lone):
    model, other = (lone.replicate(models_code.Model) for _ in range(2))
    assert model(1, 0.05) == 2
    with contextlib.suppress(TypeError):
        model(None)
    model.reload()
    rows = model.attr("rows").batched(3, LONG)
    assert list(itertools.chain(*rows.map([[1], [2], [3]]))) == [2, 4, 6]
    stats = model.stats()
    assert (stats.calls, stats.failed, other.stats().calls) == (5, 1, 0)
    assert (stats.wait_seconds.count, stats.run_seconds.count) == (5, 5)
    assert stats.run_seconds.sum >= 0.05
    assert (stats.batch_sizes.count, stats.batch_sizes.buckets[1:3]) == (1, [(2, 0), (3, 1)])


@pytest.mark.parametrize("value", [0, -1, float("nan"), "1", 1e9])
def test_a_bad_stuck_after_is_named(value):
    with pytest.raises(ValueError, match="stuck_after"):
        torch_deploy.Pool(stuck_after=value)


def test_a_bad_timeout_leaves_the_pool_open(lone):
    with pytest.raises(ValueError, match="timeout"):
        lone.close(-1)
    assert lone.submit(abs, -1).result() == 1
