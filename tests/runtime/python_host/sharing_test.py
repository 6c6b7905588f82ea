"""One copy of the weights."""

import os
import time
from pathlib import Path

import pytest
import torch
import torch_deploy

from tests.runtime.cpp_host import guest_code, weights_code
from tests.runtime.python_host import sharing_code

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
TOKENS = torch.tensor([1, 5])
WEIGHT_BYTES = weights_code.TABLE_BYTES + 2 * weights_code.ROWS


@pytest.fixture
def pool(shared_pool):
    return shared_pool


def expected(seed=0):
    return weights_code.Model(seed, DEVICE)(TOKENS).detach()


def take_loads(pool):
    return [seed for each in pool.lookup(weights_code.take_loads).call_all() for seed in each]


@pytest.fixture(params=["share", "shared"])
def model(request, pool):
    if request.param == "share":
        replicas = pool.replicate(weights_code.Model, (0, DEVICE), share="parameters")
    else:
        replicas = pool.replicate(weights_code.from_shared, (0, DEVICE))
    yield replicas
    replicas.close()


def test_ties_views_and_bf16_are_shared_and_buffers_are_not(model):
    first, second = model.attr("addresses").call_all()
    assert first.pop("calls") != second.pop("calls")
    assert (first == second) is (DEVICE == "cuda")  # On the CPU, each maps the pages for itself.
    assert first["head.weight"] == first["embedding.weight"] == first["window"] - 3 * 4 * 4
    assert model.attr("window.stride").call_all() == [(1, 8)] * 2
    assert all(torch.equal(answer, expected()) for answer in model.call_all(TOKENS))
    assert model.attr("calls.item").call_all() == [1, 1]
    assert model.memory() == torch_deploy.MemoryUse(WEIGHT_BYTES, 2 * 4)


def test_replicas_share_storage_but_not_requires_grad(pool, model):
    with pool.acquire_at(1) as python:
        python.local(model).attr("requires_grad_")(False)
    assert pool.lookup(getattr).call_all(model.attr("scale"), "requires_grad") == [True, False]


def test_a_reload_is_never_stale(model):
    model.reload((3, DEVICE))
    assert all(torch.equal(answer, expected(3)) for answer in model.call_all(TOKENS))
    assert model.memory().shared_bytes == WEIGHT_BYTES


def test_weights_that_differ_stay_private(pool):
    model = pool.replicate(weights_code.differing_model, share="parameters")
    assert model.memory().shared_bytes == 0
    assert torch.equal(model.call_all(TOKENS)[1], weights_code.Model(1)(TOKENS))


def test_a_loader_runs_once_and_its_error_reaches_everybody(pool):
    take_loads(pool)
    pool.replicate(weights_code.from_shared, (4, DEVICE))
    with pytest.raises(FileNotFoundError, match="no such weights"):
        pool.replicate(weights_code.from_shared, (-1, DEVICE))
    assert sorted(take_loads(pool)) == [-1, 4]


def test_shared_works_in_plain_python_and_not_in_a_call(pool):
    assert torch_deploy.shared("key", lambda: 5) == 5
    with pytest.raises(RuntimeError, match="only while a factory"):
        pool.submit(torch_deploy.shared, "key", int).result()
    with pytest.raises(TypeError, match="what the loader returned, a ReLU, cannot cross"):
        pool.replicate(torch_deploy.shared, ("key", torch.nn.ReLU))


def used_mib():
    if DEVICE == "cuda":
        return -torch.cuda.mem_get_info()[0] / 2**20
    return int(Path("/proc/self/smaps_rollup").read_text().partition("Pss:")[2].split()[0]) / 1024


def test_memory_goes_back_when_the_replicas_are_closed(pool):
    pool.replicate(weights_code.ones, (1, DEVICE), share="parameters").close()
    before = used_mib()
    model = pool.replicate(weights_code.ones, (200, DEVICE), share="parameters")
    assert 190 < used_mib() - before < 230
    model.close()
    assert used_mib() - before < 20
    assert "torch_deploy weights" not in Path("/proc/self/maps").read_text()
    assert not [
        link for link in Path("/proc/self/fd").iterdir() if "weights" in str(link.resolve())
    ]


@pytest.mark.parametrize("how", sharing_code.WRITES)
def test_a_write_to_a_shared_weight_stays_private(pool, model, how):
    plain = weights_code.Model(0, DEVICE)
    sharing_code.write(plain, how)
    with pool.acquire_at(0) as first, pool.acquire_at(1) as second:
        first.lookup(f"{sharing_code.__name__}:write")(model, how)
        assert torch.equal(first.local(model)(TOKENS), plain(TOKENS))
        assert torch.equal(second.local(model)(TOKENS), expected())
    assert not torch.equal(plain(TOKENS), expected())


def test_threads_that_write_at_once_harm_no_other_replica(pool, model):
    with pool.acquire_at(0) as python:
        python.local(pool.lookup(sharing_code.materialize_in_threads))(model)
        python.local(pool.lookup(sharing_code.write))(model, "data")
    assert torch.equal(model.call_all(TOKENS)[1], expected())


@pytest.mark.parametrize("how", sharing_code.REFERENCES)
def test_whatever_referred_to_a_weight_stays_tied_to_it(pool, how):
    if (how, DEVICE) in (("numpy", "cuda"), ("graph", "cpu")):
        pytest.skip("not on this device")
    model = pool.replicate(sharing_code.Referring, (how, DEVICE), share="parameters")
    can_be_shared = DEVICE == "cpu" or how in ("chunk", "view", "history")
    assert model.memory().shared_bytes == 64 * 64 * 4 * can_be_shared
    assert model.attr("write_and_read").call_all() == [([2], -1), ([3], -1)]
    model.close()


def test_memory_that_has_another_owner_is_left_alone(pool):
    model = pool.replicate(sharing_code.OwnedElsewhere, share="parameters")
    assert model.attr("write_and_read").call_all() == [([2], True)] * 2
    assert model.memory() == torch_deploy.MemoryUse(0, 4 * 64 * 1024 * 4)


def test_weights_that_are_mapped_from_a_file_stay_there(pool, tmp_path):
    torch.save({"weight": torch.rand(1000, 1000)}, tmp_path / "model.pt")
    model = pool.replicate(sharing_code.mapped, (tmp_path / "model.pt",), share="parameters")
    assert model.memory() == torch_deploy.MemoryUse(4_000_000, 0)
    assert "torch_deploy weights" not in Path("/proc/self/maps").read_text()


def test_a_checkpoint_of_any_size_is_shared_whole(pool, tmp_path):
    torch.save({"weight": torch.ones(1001, 7, device=DEVICE)}, tmp_path / "model.pt")
    with pool.replicate(
        sharing_code.load_checkpoint, (tmp_path / "model.pt",), share="parameters"
    ) as model:
        assert model.memory() == torch_deploy.MemoryUse(1001 * 7 * 4, 0)


def test_the_allocator_for_copies_fits_torchs_and_waits_around_the_copy(pool):
    found = pool.submit(sharing_code.copy_through_ordering_allocator).result()
    assert found == ([1, 2, 3, 4], [0, 1, 2, 3], [7, None])


def test_threads_that_use_the_weights_meanwhile_notice_nothing(pool):
    model = pool.replicate(sharing_code.Busy, (DEVICE,), share="parameters")
    shared_bytes = model.memory().shared_bytes
    assert model.attr("finish").call_all() == [(0, [0])] * 2
    assert shared_bytes >= 2000 * 1024 * 4
    model.close()


def test_a_graph_refuses_to_replay_after_a_write_that_it_would_miss(pool, model):
    if DEVICE == "cpu":
        pytest.skip("graphs need a GPU")
    with pool.acquire_at(0) as python:
        replay = python.local(pool.lookup(sharing_code.through_graph))(model.attr("scale"))
        assert torch.equal(replay(), weights_code.Model(0, DEVICE).scale)
        assert model.memory().shared_bytes == WEIGHT_BYTES
        python.local(pool.lookup(sharing_code.write))(model, "data")
        with pytest.raises(RuntimeError, match="Capture the graph again"):
            replay()


def test_a_replica_can_take_a_weight_of_its_own_and_write_to_that(pool, model):
    with pool.acquire_at(0) as python:
        python.lookup(f"{sharing_code.__name__}:replace_and_write")(model)
    assert [torch.equal(each, expected()) for each in model.call_all(TOKENS)] == [False, True]


def test_what_a_factory_does_to_shared_values_is_its_own(pool):
    replicas = pool.replicate(sharing_code.halved, (DEVICE,))
    assert replicas.attr("copy").call_all() == [[[4, 4], [[4, 4]] * 3, []]] * 2


def test_a_mutator_must_reach_every_replica(pool):
    model = pool.replicate("torch.nn:Linear", (1, 1))
    for name, args in ("eval", ()), ("load_state_dict", ({},)), ("weight.data.fill_", (1,)):
        with pytest.raises(TypeError, match=r"would change one replica.*call_all"):
            model.attr(name)(*args)
    model.attr("eval").call_all()
    assert model.attr("training").get() is False and "bias" in model.attr("state_dict")()


def test_a_reload_keeps_the_arguments_that_it_is_not_given(pool):
    model = pool.replicate(guest_code.describe, (1, 2), {"a": 1, "b": 1})
    model.reload(kwargs={"b": 2})
    assert model.get() == "((1, 2), {'a': 1, 'b': 2})"
    model.reload((3,))
    assert model.get() == "((3,), {'a': 1, 'b': 2})"


def test_all_models_reaches_what_the_replica_does_not_hold_and_what_is_loaded_later():
    records = []
    with torch_deploy.Pool(2, log_sink=records.append) as pool:
        pool.replicate(torch_deploy.AllModels, share="parameters").close()
        model = pool.replicate(sharing_code.scattered, (DEVICE,), share="parameters")
        assert model.memory().shared_bytes == 4 * (32 * 32 + 64 * 64 + 1024)
        assert pool.lookup(sharing_code.view_follows_and_model_can_go).call_all() == [True] * 2
        before = model.memory().shared_bytes
        pool.lookup(sharing_code.load_later).call_all(DEVICE)
        deadline = time.monotonic() + 60
        while (shared := model.memory().shared_bytes - before) < 512 * 512 * 4:
            assert time.monotonic() < deadline, shared
            time.sleep(0.5)
        assert pool.lookup(sharing_code.sum_of_late).call_all() == [3 * 512 * 512] * 2
        assert pool.lookup(torch_deploy.share_models)()[0] >= 512 * 512 * 4
    assert not records


def test_a_lazy_layer_leaves_the_others_shared_and_a_wrapped_weight_is_shared_too(pool):
    model = pool.replicate(sharing_code.lazy_and_wrapped, (DEVICE,), share="parameters")
    assert model.memory() == torch_deploy.MemoryUse(64 * 64 * 4 + 2 * 4096, 0)


def test_sharing_says_what_it_cannot_reach():
    records = []
    with torch_deploy.Pool(2, log_sink=records.append) as pool:
        quantized = pool.replicate(sharing_code.quantized, share="parameters")
        assert quantized.memory().private_bytes >= 2 * 256 * 256
        pool.replicate(sharing_code.frozen, share="parameters")
    first, second = (record.message for record in records)
    assert "cannot share the weights of 1 quantized" in first
    assert "found nothing to share" in second


def test_sharing_hides_nothing_from_the_garbage_collector():
    with torch_deploy.Pool() as pool:
        assert pool.submit(sharing_code.garbage_goes_after_sharing).result()
