"""Interpreters join with every replica, and leave without losing a call."""

import threading

import pytest
import torch
import torch_deploy

from tests.runtime.pools import models_code, torch_code
from tests.runtime.pools.waits_code import LONG, eventually


def test_no_call_is_lost_while_the_pool_grows_shrinks_and_reloads(lone, threads):
    model, is_over = lone.replicate(models_code.Model), threading.Event()

    def call():
        while not is_over.is_set():
            assert list(model.map(range(20))) == list(range(0, 40, 2))

    def change():
        while not is_over.is_set():
            model.reload()
            with lone.replicate(models_code.Model) as other:
                other.attr("add").update(1)
                assert set(other.call_all(1)) == {3}

    running = [threads.submit(job) for job in (call, call, change)]
    try:
        for size in (3, 1, 4, 2, 3, 1):
            lone.resize(size)
            assert lone.size == len(lone.stats().busy_seconds) == size
            assert lone.lookup(models_code.index).call_all() == list(range(size))
    finally:
        is_over.set()
    assert [each.result() for each in running] == [None] * 3


def test_one_that_leaves_finishes_its_work_and_then_its_handles_fail(pool, gate, threads):
    with pool.acquire_at(1) as python:
        wait = python.eval(f"lambda: __import__('select').select([{gate.reading}], [], []) and 1")
    accepted = [wait.submit() for _ in range(3)]
    resizing = threads.submit(pool.resize, 1)
    eventually(lambda: pool.size == 1)
    assert pool.submit(models_code.index).result() == 0
    assert not resizing.done()
    gate.open()
    resizing.result(LONG)
    assert [future.result(0) for future in accepted] == [1, 1, 1]
    pool.resize(2)
    with pytest.raises(torch_deploy.InterpreterLost, match="left the pool in a resize"):
        wait()


def test_a_resize_that_waits_for_its_callers_lease_is_refused(pool):
    with pool.acquire_at(1) as python:
        with pytest.raises(torch_deploy.PoolError, match="Interpreter 1, which would leave"):
            pool.resize(1)
        assert (pool.size, python.eval("1")) == (2, 1)


def test_a_failed_factory_leaves_the_size(lone, tmp_path):
    model = lone.replicate(models_code.Model, (2, tmp_path / "forbidden"))
    (tmp_path / "forbidden").touch()
    with pytest.raises(FileExistsError):
        lone.resize(3)
    assert (lone.size, lone.stats().failure, model.call_all(1)) == (1, None, [2])


def test_a_call_that_returns_a_value_is_not_repeated(lone):
    model = lone.replicate(models_code.Model)
    model.attr("get_next").call_all()
    lone.resize(2)
    assert model.call_all(1) == [102, 2]


@pytest.mark.parametrize("size", [0, -1, 1.5, None])
def test_a_bad_size_is_named(lone, size):
    with pytest.raises((TypeError, ValueError), match="interpreters must be"):
        lone.resize(size)


def test_new_replicas_share_the_weights_and_have_the_mode(lone, tmp_path):
    merged = lone.replicate(torch_code.seeded_layer, share="parameters")
    merged.attr("eval")()
    loaded = lone.replicate(torch_code.Adapter, (tmp_path / "log", 0, None))
    lone.resize(2)
    for model in (merged, loaded):
        assert model.memory() == torch_deploy.MemoryUse(torch_code.WEIGHT_BYTES, 0)
    assert torch.equal(*merged.call_all(torch.ones(torch_code.SIZE)))
    assert len(set(loaded.call_all())) == 1
    assert (tmp_path / "log").read_text() == "loaded\n"


def test_ten_adapters_stand_on_one_base_until_the_last_has_gone(pool, tmp_path):
    log = tmp_path / "log"
    adapters = [
        pool.replicate(torch_code.Adapter, (log, shift), share="parameters") for shift in range(10)
    ]
    base = adapters[0]()
    assert adapters[9].attr("merge").call_all() == pytest.approx([base + 10] * 2)
    assert [each.call_all() for each in adapters[:9]] == [[base + n] * 2 for n in range(9)]
    for adapter in adapters[1:]:
        adapter.close()
    adapters[0].reload()
    later = pool.replicate(torch_code.Adapter, (log, 0))
    assert adapters[0]() == later() != base
    assert log.read_text() == "loaded\n" * 2
    adapters[0].close()
    later.close()
    pool.replicate(torch_code.Adapter, (log, 0))
    assert log.read_text() == "loaded\n" * 3


def test_a_bad_scope_is_named():
    with pytest.raises(ValueError, match="scope 'process'"):
        torch_deploy.shared("key", int, scope="process")
