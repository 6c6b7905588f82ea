"""What you send is a snapshot, and what you get is yours. Sharing is asked for."""

import contextlib
import gc
import os

import numpy
import pytest
import torch
import torch_deploy

from tests.runtime.cpp_host import guest_code
from tests.runtime.python_host import memory_code as code

DEVICE = os.environ.get("TEST_DEVICE", "cpu")


def sevens():
    return torch.full((1000,), 7.0, device=DEVICE)


@pytest.fixture
def keeper():
    with torch_deploy.Pool(1) as pool:
        yield pool.replicate(code.Keeper, (None, DEVICE))


def test_a_call_sees_its_arguments_as_they_were_when_it_was_made(pool):
    tensor, array = torch.zeros(3, device=DEVICE), numpy.zeros(3)
    with pool.acquire(), pool.acquire():
        futures = []
        for _ in range(3):
            futures += [pool.submit(guest_code.echo, each) for each in (tensor, [array])]
            tensor += 1
            array += 1
    assert [float(future.result()[0].sum()) for future in futures] == [0, 0, 1, 3, 2, 6]


def test_a_function_that_edits_its_argument_edits_its_own(pool, tmp_path):
    numpy.arange(4.0).tofile(tmp_path / "data")
    mapped = numpy.memmap(tmp_path / "data", dtype=numpy.float64)
    for value in (numpy.arange(4.0), torch.arange(4.0, device=DEVICE), mapped):
        for answer in pool.lookup(code.centre).call_all(value[1:]):
            assert answer.tolist() == [-1, 0, 1]
        assert value.tolist() == [0, 1, 2, 3]


def test_each_replica_and_each_reload_gets_its_own_arguments_unless_they_are_lent(pool):
    weight = torch.tensor([8.0], device=DEVICE)
    model = pool.replicate(code.halve, (weight,))
    weight += 100
    for reload in (model.reload, lambda: model.reload(kwargs={}), lambda: None):
        reload()
        assert model.attr("value.item").call_all() == [4, 4]
    lent = pool.replicate(code.Keeper, (torch_deploy.lend(weight),))
    lent.reload(kwargs={"device": DEVICE})
    assert lent.attr("value.data_ptr").call_all() == [weight.data_ptr()] * 2


@pytest.mark.parametrize("way", ["itself", "view", "container", "storage", "array"])
def test_a_result_that_the_replica_can_still_reach_is_a_copy(keeper, way):
    if way == "array" and DEVICE != "cpu":
        pytest.skip("an array is on the CPU")
    result = keeper.attr("reach")(way)
    keeper.attr("overwrite")()
    assert (result["view"][0] if way == "container" else result).eq(7).all()


@pytest.mark.parametrize("kind", ["tensor", "transposed", "trained", "array", "reshaped array"])
def test_a_fresh_result_moves_with_no_copy(pool, kind):
    result = pool.submit(code.fresh, kind).result()
    assert code.address(result["value"][0]) == result["address"]


@pytest.mark.parametrize("how", code.HARMS)
def test_nothing_that_one_side_does_to_a_tensor_harms_the_other(keeper, how):
    result = keeper.attr("value").get()
    keeper.attr("harm")(how)
    assert result.eq(7).all()
    keeper.attr("keep")(sent := sevens())
    code.harm(sent, how)
    code.harm(keeper.attr("value").get(), how)
    assert keeper.attr("value").get().eq(7).all()


@pytest.mark.parametrize("how", ["grow", "free", "move", "replace"])
def test_lent_memory_lasts_whatever_its_owner_does(keeper, how):
    borrowed = keeper.attr("lend")()
    with contextlib.suppress(RuntimeError):  # A GPU's storage refuses to be resized.
        keeper.attr("harm")(how)
    keeper.attr("keep")(torch_deploy.lend(owned := sevens()))
    with contextlib.suppress(RuntimeError):
        code.harm(owned, how)
    del owned
    gc.collect()
    code.harm(sevens(), "write")
    assert borrowed.eq(7).all() and keeper.attr("value").get().eq(7).all()


def test_both_sides_see_lent_memory_and_only_that(keeper):
    tensor = sevens()
    keeper.attr("keep")(torch_deploy.lend(tensor)[:10])
    keeper.attr("harm")("write")
    assert tensor[9:11].tolist() == [-1, 7]
    keeper.attr("keep")(tensor)
    assert keeper.attr("value.data_ptr")() != tensor.data_ptr()
    with pytest.raises(TypeError, match=r"lend takes a dense tensor.*not this list"):
        torch_deploy.lend([tensor])


def test_what_has_crossed_can_grow(pool):
    result = pool.lookup("torch:arange")(3, device=DEVICE)
    assert result.resize_(100_000)[:3].tolist() == [0, 1, 2]
    out = torch.zeros(0, dtype=torch.int64, device=DEVICE)
    assert pool.lookup("torch:arange")(5, out=out).tolist() == [0, 1, 2, 3, 4]
    assert pool.lookup("torch:Tensor.resize_")(result[:3], 50)[:3].tolist() == [0, 1, 2]


def test_results_outlive_their_pool():
    with torch_deploy.Pool(1) as pool:
        keeper = pool.replicate(code.Keeper, (None, DEVICE))
        results = [keeper.attr("lend")(), keeper.attr("value.clone")()]
    with torch_deploy.Pool(1) as pool:
        pool.submit(code.harm, sevens(), "write").result()
    assert all(result.eq(7).all() for result in results)
