"""Every wait ends: the call runs, or is refused by name, and no unrelated call is in its way."""

import asyncio
import concurrent.futures
import contextlib
import gc
import os
import queue
import threading
import time
import weakref

import pytest
import torch_deploy

from tests.runtime.cpp_host import guest_code

# Long enough for any machine. No test passes by waiting this out.
LONG = 60


@pytest.fixture
def lone():
    with torch_deploy.Pool(1) as pool:
        yield pool


@pytest.fixture
def threads():
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        yield executor


@contextlib.contextmanager
def blocked(pool, count=1):
    """Keeps that many interpreters in a call that nothing can interrupt."""
    reading, writing = os.pipe()
    futures = [pool.submit(guest_code.read_stubbornly, reading) for _ in range(count)]
    try:
        yield futures
    finally:
        os.write(writing, b"x" * count)


def test_cancel_leaves_a_running_call_alone(lone):
    with blocked(lone) as [running]:
        waiting = lone.submit(abs, -1)
        assert (running.cancel(), waiting.cancel(), waiting.cancel()) == (False, True, True)
    assert running.result() == b"x"


def fail_or_finish(path):
    if path is None:
        raise ValueError("a bad item")
    for _ in range(30):
        time.sleep(0.01)
    path.write_text("whole")


def test_the_running_items_of_a_map_finish_when_one_fails(pool, tmp_path):
    with pytest.raises(ValueError, match="a bad item"):
        list(pool.map(fail_or_finish, [None, tmp_path / "file"]))
    pool.close()
    assert (tmp_path / "file").read_text() == "whole"


def test_the_standard_helpers_see_our_futures(pool):
    with blocked(pool) as [slow]:
        failing, early = pool.submit(int, "x"), pool.submit(abs, -1)
        assert early.result() == 1
        assert concurrent.futures.wait([early], 0).done == {early}
        waited = concurrent.futures.wait([slow, failing], LONG, "FIRST_EXCEPTION")
        assert (waited.done, waited.not_done) == ({failing}, {slow})
    assert list(concurrent.futures.as_completed([slow], LONG)) == [slow]


def test_a_callback_can_wait_for_the_pool_and_for_a_later_callback(pool):
    outcomes, later = queue.Queue(), threading.Event()

    def follow_up(_):
        inner = pool.submit(time.sleep, 0.1)
        inner.add_done_callback(lambda _: later.set())
        outcomes.put((later.wait(LONG), concurrent.futures.wait([inner], LONG).done == {inner}))

    with blocked(pool) as [future]:
        future.add_done_callback(follow_up)
    assert outcomes.get(timeout=3 * LONG) == (True, True)


def test_each_callback_runs_once_whenever_it_is_added():
    ran = []
    with torch_deploy.Pool(2) as pool:
        for number in range(2000):
            future = pool.submit(abs, -number)
            for turn in range(3):
                future.add_done_callback(lambda _, key=(number, turn): ran.append(key))
                if (number + turn) % 7 == 0:
                    future.cancel()
                elif number % 11 == turn:
                    assert concurrent.futures.wait([future], LONG).done
    assert sorted(ran) == [(number, turn) for number in range(2000) for turn in range(3)]


def test_deadlines_pass_while_callbacks_and_the_log_sink_are_stuck():
    free = threading.Event()

    async def wait_in_each_way(spin):
        for awaitable in (spin.submit(), asyncio.wrap_future(spin.submit())):
            with pytest.raises(TimeoutError, match="The deadline passed"):
                await asyncio.wait_for(awaitable, LONG)

    with torch_deploy.Pool(1, log_sink=lambda _: free.wait()) as pool:
        pool.submit(guest_code.warn, "hot").result()
        with blocked(pool):
            for _ in range(5):
                pool.submit(abs, -1).add_done_callback(lambda _: free.wait())
        try:
            spin = pool.lookup(guest_code.spin).with_options(timeout=0.05)
            assert concurrent.futures.wait([spin.submit()], LONG).done
            asyncio.run(wait_in_each_way(spin))
        finally:
            free.set()


def test_a_holder_gets_its_answer_with_or_without_a_time_limit(lone):
    with lone.acquire():
        assert lone.submit(abs, -1).result(timeout=LONG) == 1
        assert lone.lookup(abs).with_options(timeout=LONG)(-2) == 2


def test_a_paused_stream_lets_calls_to_other_objects_run(lone, threads):
    async def read_and_call():
        return [await lone.submit(abs, item) async for item in lone.lookup(range).stream(-2, 0)]

    assert asyncio.run(read_and_call()) == [2, 1]
    model = lone.replicate(guest_code.Counter, (4,))
    for _ in lone.replicate(list, ([1, 2],)).attr("__iter__").stream():
        assert threads.submit(model).result(LONG) == 4
        threads.submit(model.reload).result(LONG)


def test_a_call_that_only_an_idle_holder_could_let_run_is_refused(pool, threads):
    model = pool.replicate(list, ([1, 2],))
    with pool.acquire_at(0), model.attr("__iter__").stream() as stream:
        assert next(stream) == 1
        unawaited, patient = (
            model.attr("copy").submit(),
            model.with_options(timeout=LONG).attr("copy").submit(),
        )
        waits = [threads.submit(model.attr("clear")), threads.submit(pool.acquire)]
        for wait in waits:
            with pytest.raises(torch_deploy.PoolError, match="held by a lease or a paused stream"):
                wait.result(LONG)
        assert not concurrent.futures.wait([patient], 0.1).done and list(stream) == [2]
    assert unawaited.result() == patient.result() == [1, 2]


def test_work_on_one_object_waits_for_no_unrelated_call(pool, threads):
    model = pool.replicate("torch.nn:Linear", (4, 4, False))
    with blocked(pool, 2) as futures:
        assert threads.submit(model.memory).result(LONG).private_bytes == 2 * 64
        threads.submit(model.close).result(LONG)
        with pytest.raises(TimeoutError):
            pool.lookup("math:cbrt").with_options(timeout=0.05)(8)
        assert all(future.running() for future in futures)


def wait_in_last(reading):
    return [reading and torch_deploy.interpreter_index() == 1 and os.read(reading, 1)]


def test_a_reload_ends_once_its_replicas_are_built(pool, threads):
    model = pool.replicate(wait_in_last, (0,), share="parameters")
    reading, writing = os.pipe()
    reloading = threads.submit(model.reload, (reading,))
    while "in wait_in_last" not in pool.stacks()[1]:
        time.sleep(0.01)
    with blocked(pool):
        os.write(writing, b"x")
        reloading.result(LONG)


def test_closing_does_not_wait_for_a_call_that_has_timed_out(threads):
    pool, (reading, writing) = torch_deploy.Pool(1), os.pipe()
    with pytest.raises(TimeoutError):
        pool.lookup(guest_code.read_stubbornly).with_options(timeout=0.5)(reading)
    threads.submit(pool.close).result(LONG)
    os.write(writing, b"x")


def stop_early():
    return next(iter([]))


def test_a_stray_stop_is_an_error_and_not_an_end(lone):
    async def wait_for(awaitable):
        return await awaitable

    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(lone.lookup(stop_early).stream())
    for awaitable in (lone.submit(stop_early), anext(lone.lookup(stop_early).stream())):
        with pytest.raises(RuntimeError, match="raised StopIteration"):
            asyncio.run(wait_for(awaitable))


def test_handles_spread_over_the_interpreters(pool):
    locks = [pool.submit(threading.Lock).result() for _ in range(10)]
    homes = [pool.submit(guest_code.index_beside, lock).result() for lock in locks]
    assert sorted(homes) == [0] * 5 + [1] * 5


def test_busy_seconds_count_the_call_under_way(lone):
    with blocked(lone):
        assert lone.stats().busy_seconds < lone.stats().busy_seconds


@pytest.mark.parametrize("end", [lambda pool: None, lambda pool: pool.shutdown(wait=False)])
def test_a_pool_that_nobody_closes_finishes_its_calls_and_lets_go_of_its_sink(end):
    records, freed = queue.Queue(), threading.Event()

    def sink(record):
        records.put(record.message)

    weakref.finalize(sink, freed.set)
    pool = torch_deploy.Pool(1, log_sink=sink)
    with blocked(pool):
        pool.submit(guest_code.warn, "late")
        end(pool)
        del pool, sink
        gc.collect()
    assert records.get(timeout=LONG) == "late" and freed.wait(LONG)
