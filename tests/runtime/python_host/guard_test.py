"""The state of an interpreter's thread: what stays, and what does not."""

import pytest
import torch
import torch_deploy

from tests.runtime.python_host import modes_code as code


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "inference_mode"])
def pool(request):
    with torch_deploy.Pool(1, inference_mode=request.param) as opened:
        yield opened


@pytest.mark.parametrize("mode", code.MODES)
def test_no_mode_survives_an_interrupted_call(pool, mode):
    state = pool.lookup(code.state)
    before = state()
    for _ in range(15):
        with pytest.raises(TimeoutError):
            pool.lookup(code.spin_through).with_options(timeout=0.003)(mode)
        assert state() == before


@pytest.mark.parametrize("mode", [mode for mode in code.MODES if mode != "inference"])
def test_nor_does_one_that_it_never_meant_to_leave(pool, mode):
    before = pool.submit(code.state).result()
    with pytest.raises(TimeoutError):
        pool.lookup(code.spin_with_open).with_options(timeout=0.1)(mode)
    assert pool.submit(code.state).result() == before


@pytest.mark.parametrize("mode", code.MODES)
def test_a_stream_keeps_its_modes_to_itself(pool, mode):
    outside, inside = pool.submit(code.state).result(), pool.submit(code.state_in, mode).result()
    assert inside != outside or mode in ("no_grad", "inference")
    for item in pool.lookup(code.states_in).stream(mode):
        assert (item, pool.submit(code.state).result()) == (inside, outside)
    abandoned = pool.lookup(code.states_in).stream(mode)
    next(abandoned)
    del abandoned
    assert pool.submit(code.state).result() == outside


def test_a_paused_autocast_leaves_no_stale_casts():
    with torch_deploy.Pool(1) as pool, pool.lookup(code.states_in).stream("autocast") as stream:
        next(stream)
        assert pool.submit(code.casts_after_an_update).result() == [1, 2]


def test_what_a_finished_call_leaves_on_stays_for_that_pool_alone():
    with torch_deploy.Pool(1) as pool:
        default = pool.submit(code.state).result()
        stream = pool.lookup(code.states_in).stream("no_grad")
        next(stream)
        pool.lookup("torch:set_grad_enabled")(False)
        pool.lookup("torch:set_default_dtype")(torch.float64)
        stream.close()  # which ends its no_grad
        changed = pool.submit(code.state).result()
        assert (changed["grad"], changed["made"][0]) == (False, torch.float64)
        with pytest.raises(TimeoutError):
            pool.lookup(code.spin_through).with_options(timeout=0.05)("dtype")
        assert pool.submit(code.state).result() == changed
    with torch_deploy.Pool(1) as pool:
        assert pool.submit(code.state).result() == default
