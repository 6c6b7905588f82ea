"""Changes reach every replica in one order, and no new interpreter differs in silence."""

import threading

import numpy
import pytest
import torch
import torch_deploy

from tests.runtime.pools import models_code, torch_code
from tests.runtime.pools.waits_code import LONG, eventually


def test_concurrent_updates_and_call_alls_arrive_in_one_order(pool, threads):
    note, model = pool.lookup(models_code.note), pool.replicate(models_code.Model, concurrency=2)
    senders = [note.update, note.call_all, model.attr("note_later").update]

    def send(sender):
        for number in range(40):
            senders[sender]((sender, number))

    list(threads.map(send, range(len(senders))))
    first, second = note.call_all("end")
    assert first == second and len(first) == 122
    pool.resize(3)
    updates = [each for each in first if each[0] != 1 and each != "end"]
    assert note.call_all("end")[2] == [*updates, "end"]


def test_a_lease_holder_can_update_behind_an_update_that_waits_for_it(pool, threads):
    note = pool.lookup(models_code.note)
    with pool.acquire_at(0):
        earlier = threads.submit(note.update, "theirs")
        eventually(lambda: pool.stats().calls)
        assert note.update("ours") == [["theirs", "ours"]] * 2
    assert earlier.result() == [["theirs"]] * 2


def test_a_timeout_covers_the_wait_for_an_earlier_update(lone, gate, threads):
    threads.submit(lone.lookup(gate.wait).update)
    eventually(lambda: "in wait" in lone.stacks()[0])
    try:
        with pytest.raises(TimeoutError, match="earlier call_all or update"):
            lone.lookup(models_code.note).with_options(timeout=0.05).update("late")
    finally:
        gate.open()
    lone.resize(2)
    assert lone.lookup(models_code.note).call_all("end") == [["end"]] * 2


@pytest.mark.parametrize(("amount", "ending"), [(1, "returned nothing"), ("x", "failed")])
def test_a_call_all_that_may_have_changed_them_refuses_growth_until_a_reload(lone, amount, ending):
    model = lone.replicate(models_code.Model)
    try:
        model.attr("add").call_all(amount)
    except TypeError:
        assert ending == "failed"
    with pytest.raises(torch_deploy.PoolError, match=f'"add" {ending}.*with update'):
        lone.resize(2)
    assert lone.size == 1
    model.reload()
    lone.resize(2)
    assert model.call_all(1) == [2, 2]


def test_a_function_with_no_importable_name_is_named_too(lone):
    def heartbeat():
        pass

    lone.lookup(heartbeat).call_all()
    with pytest.raises(torch_deploy.PoolError, match=r"heartbeat.*restart the pool"):
        lone.resize(2)


def test_a_pool_that_replaces_by_itself_warns_once():
    records = []
    with torch_deploy.Pool(stuck_after=LONG, log_sink=records.append) as pool:
        for _ in range(2):
            pool.lookup(models_code.set_up).call_all()
    (record,) = records
    assert "set_up" in record.message and "update" in record.message


def test_an_update_that_raised_everywhere_is_repeated_but_not_by_a_restart(lone):
    model = lone.replicate(models_code.Model)
    with pytest.raises(ValueError, match="refused"):
        model.attr("add_and_refuse").update(1, [0, 1])
    lone.resize(2)
    assert model.call_all(1) == [3, 3]
    lone.restart()
    assert model.call_all(1) == [2, 2]


def test_an_update_that_raised_in_some_refuses_growth(pool):
    model = pool.replicate(models_code.Model)
    with pytest.raises(ValueError, match="refused"):
        model.attr("add_and_refuse").update(1, [1])
    with pytest.raises(torch_deploy.PoolError, match='"add_and_refuse" succeeded in some'):
        pool.resize(3)


def test_updates_too_large_to_keep_refuse_growth_and_restarts_until_a_reload(lone):
    model = lone.replicate(models_code.Model)
    model.attr("add").update(1, bytes(65 << 20))
    for change in (lone.restart, lambda: lone.resize(2)):
        with pytest.raises(torch_deploy.PoolError, match=r'"add".*64 MiB'):
            change()
    model.reload()
    lone.resize(2)
    assert model.call_all(1) == [2, 2]


def test_an_update_keeps_the_objects_that_it_was_given(lone):
    models = lone.replicate(list)
    with lone.replicate(models_code.Model, (5,)) as model:
        models.attr("append").update(model)
    lone.resize(2)
    assert lone.lookup(lambda models: models[0](1)).call_all(models) == [5, 5]
    with pytest.raises(ValueError, match="cannot take a handle"):
        models.attr("append").update(lone.submit(threading.Lock).result())


def test_its_arguments_are_snapshots_and_each_replica_has_its_own(lone):
    kept, array = lone.replicate(list), numpy.arange(6.0)
    kept.attr("append").update(torch_deploy.lend(array[::-2]))
    array[:] = 0
    lone.resize(2)
    add_one = lone.lookup(lambda kept: numpy.add(kept[0], 1, out=kept[0]).tolist())
    assert add_one.call_all(kept) == [[6, 4, 2]] * 2


def test_a_joiner_has_the_others_parameters_or_is_refused(lone, tmp_path):
    path, buffer = tmp_path / "weights.pt", torch.ones(1, 1)
    torch.save({"weight": buffer}, path)
    for share in (None, "parameters"):
        with lone.replicate(torch_code.load_layer, (path,), share=share):
            torch.save({"weight": buffer.add_(1)}, path)
            with pytest.raises(torch_deploy.PoolError, match=r"parameter weight.*differs"):
                lone.resize(2)
    assert (lone.size, lone.stats().failure) == (1, None)

    model = lone.replicate(torch.nn.Linear, (1, 1, False))
    model.attr("load_state_dict").call_all({"weight": torch_deploy.lend(buffer)})
    buffer.fill_(9)
    lone.resize(2)
    assert [each.item() for each in model.call_all(torch.ones(1))] == [3, 3]


def test_replicas_that_never_agreed_keep_nobody_out():
    with torch_deploy.Pool(2, devices="cpu", max_tasks_per_child=1) as pool:
        model = pool.replicate("torch.nn:Linear", (4, 4))
        model(torch.ones(4))
        assert len(model.call_all(torch.ones(4))) == 2
        assert pool.acquire_at(0).index + pool.acquire_at(1).index == 1
        assert pool.stats().failure is None
