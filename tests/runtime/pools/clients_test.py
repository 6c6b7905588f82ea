"""One stage calls another through the pool, and never deadlocks."""

import itertools
import threading

import numpy
import pytest
import torch_deploy

from tests.runtime.pools.clients_code import Stage, call_at_once
from tests.runtime.pools.models_code import Model
from tests.runtime.pools.waits_code import LONG, eventually


@pytest.fixture(scope="module")
def trio():
    with torch_deploy.Pool(3, devices="cpu") as opened:
        yield opened


@pytest.fixture
def model(trio):
    return trio.replicate(Model)


def test_three_stages_answer_under_load_and_follow_a_reload(trio, model):
    outer = trio.replicate(Stage, (trio.replicate(Stage, (model.client(),)).client(),))
    assert list(outer.map(range(100))) == list(range(0, 200, 2))
    model.reload((3,))
    assert outer(numpy.arange(3)).tolist() == [0, 3, 6]
    assert outer.call_all(1) == [3, 3, 3]
    assert model.stats().calls == 104


def test_its_calls_join_in_batches(trio, model):
    outer = trio.replicate(Stage, (model.attr("rows").batched(4, LONG).client(),))
    assert outer.attr("fan_out")(range(8)) == list(range(0, 16, 2))
    assert model.stats().batch_sizes.count == 2


def test_it_streams_and_can_be_awaited(trio, model):
    outer = trio.replicate(Stage, (model.client(),), concurrency=4)
    assert outer.attr("gather")([1, 2, 3]) == [2, 4, 6]
    assert outer.attr("collect")("a", 2) == [("a", 0), ("a", 1)]
    with outer.attr("relay").stream("b") as stream:
        assert list(itertools.islice(stream, 2)) == [("b", 0), ("b", 1)]
    eventually(lambda: trio.stats().busy_interpreters == 0)


def test_errors_and_its_timeout_reach_the_caller(trio, model):
    outer = trio.replicate(Stage, (model.with_options(timeout=2).client(),))
    with pytest.raises(TypeError, match="unsupported operand"):
        outer(None)
    with pytest.raises(TimeoutError, match="deadline passed"):
        outer(1, 3600)
    with pytest.raises(TypeError, match="cannot be pickled"):
        trio.submit(lambda make: make(), trio.lookup("threading:Lock").client()).result()
    with pytest.raises(TypeError, match=r"args\[0\], a lock"):
        trio.submit(lambda call: call(threading.Lock()), model.client()).result()
    model.close()
    with pytest.raises(torch_deploy.PoolClosed):
        outer(1)


@pytest.mark.parametrize("concurrency", [1, 2])
@pytest.mark.parametrize(
    "method", ["__call__", "submit_and_wait", "await_call", "await_later", "call_in_thread"]
)
def test_cancelling_the_outer_call_cancels_the_inner_one(trio, model, method, concurrency):
    outer = trio.replicate(Stage, (model.client(),), concurrency=concurrency)
    future = outer.attr(method).submit(1, 3600)
    eventually(lambda: any("models_code" in stack for stack in trio.stacks()))
    future.cancel(interrupt=True)
    eventually(lambda: model.stats().failed == 1 and trio.stats().busy_interpreters == 0)


@pytest.mark.parametrize("method", ["await_call", "gather_twice"])
def test_also_if_the_inner_one_keeps_the_outer_ones_loop_from_running(lone, method):
    model = lone.replicate(Model)
    outer = lone.replicate(Stage, (model.client(),), concurrency=2)
    future = outer.attr(method).submit(1, 3600)
    eventually(lambda: "models_code" in lone.stacks()[0])
    future.cancel(interrupt=True)
    assert model.with_options(timeout=LONG)(2) == 4


def test_a_call_that_could_run_nowhere_is_refused_by_name(lone):
    model = lone.replicate(Model)
    with pytest.raises(torch_deploy.PoolError, match="one for each stage"):
        lone.replicate(Stage, (model.client(),))(1)
    assert lone.replicate(Stage, (model.client(),), concurrency=2).attr("await_call")(1) == 2


def test_slow_calls_that_a_coroutine_awaits_are_not_taken_for_a_deadlock(lone):
    outer = lone.replicate(Stage, (lone.replicate(Model).client(),), concurrency=2)
    assert outer.attr("gather_twice")(1, 2.2) == [2, 2]


def test_a_call_whose_callers_have_all_the_permits_is_refused_by_name(lone):
    stage = lone.replicate(Stage, (None,), concurrency=3)
    stage.attr("set_inner").update(stage.client())
    assert stage.attr("recurse")(2) == 2
    with pytest.raises(torch_deploy.PoolError, match="Raise its concurrency"):
        stage.attr("recurse")(3)


@pytest.mark.parametrize("how", ["result", "wait"])
def test_so_is_one_that_a_later_request_waits_for(lone, how):
    outer = lone.replicate(Stage, (None,))
    outer.attr("set_inner").update(outer.client())  # Its calls cannot enter the stream's replica.
    with pytest.raises(torch_deploy.PoolError, match="one for each stage"):
        list(outer.attr("wait_an_item_later").with_options(timeout=LONG).stream(how))


def test_so_is_a_factorys_that_only_its_own_new_interpreter_could_run():
    with torch_deploy.Pool(2, devices="cpu", max_tasks_per_child=3) as pool:
        model = pool.replicate(Model)
        with pool.replicate(call_at_once, (model.client(),), interpreters=[0]):
            pool.resize(1)
            assert [model(1) for _ in range(3)] == [2] * 3
            with pytest.raises(torch_deploy.InterpreterLost, match="client's call cannot run"):
                model.with_options(timeout=LONG)(1)


def test_closing_lets_accepted_calls_make_theirs(pool):
    outer = pool.replicate(Stage, (pool.replicate(Model).client(),))
    futures = [outer.submit(number, 0.01) for number in range(5)]
    pool.close()
    assert [future.result(0) for future in futures] == [0, 2, 4, 6, 8]


def test_the_object_itself_cannot_bring_options_and_keeps_its_old_replicas(trio, model):
    for changed in (model.batched(), model.with_options(timeout=1)):
        with pytest.raises(TypeError, match=r"client\(\)"):
            trio.replicate(Stage, (changed,))
    outer = trio.replicate(Stage, (model,))
    with pytest.warns(RuntimeWarning, match=r"client\(\), which follows reloads"):
        model.reload((3,))
    assert outer(1) == 2
