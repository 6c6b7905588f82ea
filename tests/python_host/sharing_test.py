"""One copy of the weights."""

import os
from pathlib import Path

import pytest
import torch
import torch_deploy

from tests.interpreter import weights_code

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
    assert first == second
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
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


def test_memory_goes_back_when_the_replicas_are_closed(pool):
    pool.replicate(weights_code.ones, (1, DEVICE), share="parameters").close()
    before = used_mib()
    model = pool.replicate(weights_code.ones, (200, DEVICE), share="parameters")
    assert 190 < used_mib() - before < 230
    model.close()
    assert used_mib() - before < 20
