"""Several users, and several models, in one pool."""

import tempfile

import pytest
import torch_deploy

from tests.runtime.pools import models_code
from tests.runtime.pools.waits_code import LONG, eventually


def test_no_call_enters_a_stream_though_its_thread_pulled_the_last_item(lone):
    model, other = lone.replicate(models_code.Model), lone.replicate(dict)
    with model.attr("count").stream("first user") as stream:
        next(stream)
        calls = [model.submit(1), lone.submit(lambda _, model: model(1), other, model)]
        for call in calls:
            with pytest.raises(TimeoutError):
                call.result(1.1)
    assert [call.result(LONG) for call in calls] == [2, 2]


@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_closed_stream_keeps_its_permit_until_its_cleanup_has_ended(lone, concurrency):
    model = lone.replicate(models_code.Model, concurrency=concurrency)
    for _ in range(2 * concurrency):
        with model.attr("linger_in_stream").stream() as stream:
            assert next(stream) <= concurrency


def test_so_does_a_cancelled_coroutine(lone):
    model = lone.replicate(models_code.Model, concurrency=2)
    futures = [model.attr("linger").submit() for _ in range(2)]
    eventually(lambda: model.attr("active").get() == 2)
    assert all(future.cancel(interrupt=True) for future in futures)
    assert model.attr("later")(1) == 2
    assert model.attr("most_active").get() <= 2


def test_a_cleanup_is_not_stuck_while_it_waits_behind_a_long_call():
    with torch_deploy.Pool(stuck_after=2, devices="cpu") as pool:
        model = pool.replicate(models_code.Model, concurrency=2)
        with model.attr("linger_in_stream").stream() as stream:
            next(stream)
            long_call = model.submit(1, 2.5)
        assert long_call.result() == 2
        eventually(lambda: model.attr("active").get() == 0)
        assert pool.stats().replacements == 0


def test_a_leases_thread_can_wait_for_a_coroutine_that_takes_a_permit(lone):
    model = lone.replicate(models_code.Model, concurrency=2)
    with lone.acquire():
        assert model.attr("later").with_options(timeout=LONG)(1, 0.01) == 2


def test_a_closed_object_is_gone_when_close_returns(lone, tmp_path):
    for _ in range(50):
        file = lone.replicate(tempfile.NamedTemporaryFile, kwargs={"dir": tmp_path})
        file.memory()  # Another thread has held the object for this.
        file.close()
        assert not list(tmp_path.iterdir())


def test_a_higher_priority_goes_first(lone):
    note = lone.lookup(models_code.note)
    with lone.acquire():
        for name, priority in [("a", -1), ("b", 0), ("c", 5), ("d", 0), ("e", 5)]:
            note.with_options(priority=priority).with_options(timeout=LONG).submit(name)
    assert note.with_options(priority=-2)("f") == list("cebdaf")
    with pytest.raises(ValueError, match="priority must be"):
        note.with_options(priority=0.5)


def test_an_object_lives_only_in_the_interpreters_that_it_names(pool):
    index = pool.replicate(models_code.index, interpreters=[1])
    model = pool.replicate(models_code.Model, interpreters=[0])
    model.attr("add").update(1)
    pool.resize(3)
    pool.restart()
    assert [index.get() for _ in range(5)] == [1] * 5
    assert (model.call_all(1), pool.lookup(abs).call_all(index)) == ([3], [1])
    settings = pool.lookup(models_code.get_settings).call_all()
    assert settings == [{"order": ["factory"]}, {}, {}]
    with pool.acquire_at(0) as python, pytest.raises(ValueError, match="does not have the object"):
        python.local(index).get()
    for refused, cause in [
        (lambda: model(index), "No interpreter has all"),
        (lambda: pool.replicate(abs, (index,)), "missing from some"),
        (lambda: pool.replicate(dict, interpreters=[3]), "no interpreter 3"),
        (lambda: pool.replicate(dict, interpreters=[]), "list of indexes"),
        (lambda: pool.resize(1), "Close it first"),
    ]:
        with pytest.raises(ValueError, match=cause):
            refused()


@pytest.mark.parametrize("places", [None, [0, 1]])
def test_a_model_keeps_answering_while_another_loads(pool, gate, threads, places):
    pool.resize(3)
    model = pool.replicate(models_code.Model, interpreters=places).with_options(timeout=LONG)
    assert model(1) == 2
    loading = threads.submit(pool.replicate, gate.wait)
    try:
        eventually(lambda: sum("in wait" in stack for stack in pool.stacks()) >= 2)
        assert (model(2), loading.done()) == (4, False)
    finally:
        gate.open()
    assert loading.result().get() is None
