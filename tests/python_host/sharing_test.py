"""One copy of the weights."""

import os
from pathlib import Path

import pytest
import torch
import torch_deploy

from tests.interpreter import guest_code, weights_code
from tests.python_host import sharing_code

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
TOKENS = torch.tensor([1, 5])
WEIGHT_BYTES = weights_code.TABLE_BYTES + 2 * weights_code.ROWS


def expected(seed=0):
    return weights_code.Model(seed, DEVICE)(TOKENS).detach()


def take_loads(pool):
    return [seed for each in pool.lookup(weights_code.take_loads).call_all() for seed in each]


@pytest.fixture(params=["share", "shared"])
def model(request, pool):
    if request.param == "share":
        return pool.replicate(weights_code.Model, (0, DEVICE), share="parameters")
    return pool.replicate(weights_code.from_shared, (0, DEVICE))


def test_ties_views_and_bf16_are_shared_and_buffers_are_not(model):
    first, second = model.attr("addresses").call_all()
    assert first.pop("calls") != second.pop("calls")
    assert (first == second) is (DEVICE == "cuda")  # On the CPU, each maps the pages for itself.
    assert first["head.weight"] == first["embedding.weight"] == first["window"] - 3 * 32 * 4
    assert model.attr("window.stride").call_all() == [(1, 64)] * 2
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
def test_a_write_to_a_shared_weight_never_reaches_another_replica_in_silence(pool, model, how):
    write = f"{sharing_code.__name__}:write"
    with pool.acquire_at(0) as first, pool.acquire_at(1) as second:
        if DEVICE == "cpu":
            first.lookup(write)(model, how)
            assert not torch.equal(first.local(model)(TOKENS), expected())
        else:
            with pytest.raises(RuntimeError, match=r"(write|written) to scale, which all"):
                first.lookup(write)(model, how)
        if DEVICE == "cuda" and how not in sharing_code.USUAL_WRITES:
            with pytest.raises(RuntimeError, match="has written to scale"):
                second.local(model)(TOKENS)
            model.reload()
        assert torch.equal(second.local(model)(TOKENS), expected())


def test_a_replica_can_take_a_weight_of_its_own_and_write_to_that(pool, model):
    with pool.acquire_at(0) as python:
        python.lookup(f"{sharing_code.__name__}:replace_and_write")(model)
    assert [torch.equal(each, expected()) for each in model.call_all(TOKENS)] == [False, True]


def test_what_a_factory_does_to_shared_values_is_its_own(pool):
    if DEVICE == "cuda":
        with pytest.raises(RuntimeError, match=r"written to a tensor of shared\('w'\)"):
            pool.replicate(sharing_code.halved, (DEVICE,))
    replicas = pool.replicate(sharing_code.halved, ("cpu",))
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


def test_all_models_reaches_what_the_replica_does_not_hold():
    records = []
    with torch_deploy.Pool(2, log_sink=records.append) as pool:
        pool.replicate(torch_deploy.AllModels, share="parameters").close()
        model = pool.replicate(sharing_code.scattered, (DEVICE,), share="parameters")
        assert model.memory().shared_bytes == 4 * (10 * 10 + 20 * 20 + 30)
        assert pool.lookup(sharing_code.view_follows_and_model_can_go).call_all() == [True] * 2
    assert not records


def test_a_lazy_layer_leaves_the_others_shared_and_a_wrapped_weight_is_shared_too(pool):
    model = pool.replicate(sharing_code.lazy_and_wrapped, (DEVICE,), share="parameters")
    assert model.memory() == torch_deploy.MemoryUse(64 * 64 * 4 + 2 * 100, 0)


@pytest.mark.parametrize(
    ("factory", "warning", "private_bytes"),
    [
        (sharing_code.quantized, "cannot share the weights of 1 quantized", 2 * 256 * 256),
        (sharing_code.frozen, "found nothing to share", 0),
    ],
)
def test_sharing_says_what_it_cannot_reach(factory, warning, private_bytes):
    records = []
    with torch_deploy.Pool(2, log_sink=records.append) as pool:
        assert pool.replicate(factory, share="parameters").memory().private_bytes >= private_bytes
    assert [warning in record.message for record in records] == [True]
