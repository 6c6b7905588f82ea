"""On a GPU. The last test spoils the process's context."""

import operator

import pytest
import torch
import torch_deploy

from tests.runtime.pools import torch_code


def test_interpreters_that_join_share_the_weights_and_give_back_their_own(tmp_path):
    with torch_deploy.Pool(1, devices="cuda") as pool:
        merged = pool.replicate(torch_code.seeded_layer, share="parameters")
        adapters = [pool.replicate(torch_code.Adapter, (tmp_path / "log", n)) for n in range(3)]
        private = pool.replicate(torch.empty, (1 << 30,), {"device": "cuda"})
        pool.resize(3)
        for model in (merged, *adapters):
            assert model.memory() == torch_deploy.MemoryUse(torch_code.WEIGHT_BYTES, 0)
        assert (tmp_path / "log").read_text() == "loaded\n"
        free, _ = torch.cuda.mem_get_info()
        pool.resize(1)
        # Other programs may use the GPU too.
        assert torch.cuda.mem_get_info()[0] - free > 1.5 * private.memory().private_bytes


def test_updates_clients_and_restarts_work_with_tensors_on_the_gpu():
    with torch_deploy.Pool(2, devices="cuda") as pool:
        layer, kept = (
            pool.replicate(torch_code.seeded_layer, share="parameters"),
            pool.replicate(list),
        )
        ones = torch.ones(torch_code.SIZE, device="cuda")
        layer.attr("eval").update()
        expected = layer(ones)
        assert torch.equal(pool.submit(operator.call, layer.client(), ones).result(), expected)
        kept.attr("append").update(torch_deploy.lend(ones))
        ones.zero_()
        pool.restart()
        assert layer.memory() == torch_deploy.MemoryUse(torch_code.WEIGHT_BYTES, 0)
        assert torch.equal(layer(kept.get()[0]), expected)


def test_a_sticky_error_fails_every_call_with_its_cause():
    with torch_deploy.Pool(2, devices="cuda") as pool:
        with pytest.raises(torch.OutOfMemoryError):
            pool.submit(torch_code.run_out_of_memory).result()
        assert pool.stats().failure is None
        with pytest.raises(torch_deploy.PoolBroken, match="device-side assert"):
            pool.submit(torch_code.index_out_of_range).result()
        with pytest.raises(torch_deploy.PoolBroken, match="Restart the process"):
            pool.submit(abs, 1)
        assert "device-side assert" in pool.stats().failure
