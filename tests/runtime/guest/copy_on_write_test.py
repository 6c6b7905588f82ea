"""How weights are shared on a GPU. torch's lazy clones are the same on the CPU, so it stands in."""

import pytest
import torch
from _torch_deploy_guest.replicas import sharing_on_gpu
from _torch_deploy_guest.replicas.copy_on_write import is_copy_on_write


class Store:
    def __init__(self):
        self.stored = torch.ones(16)

    def find_on_gpu(self, memory):
        return self.stored


def share(weight, monkeypatch):
    monkeypatch.setattr(sharing_on_gpu, "_wait_for_gpus", len)
    store = Store()
    left = sharing_on_gpu.share_on_gpu([weight.untyped_storage()], store)
    is_shared = torch._C._data_address(weight) == store.stored.data_ptr()
    assert is_shared == is_copy_on_write(weight.untyped_storage()) == (not left)
    return store.stored, is_shared


@pytest.mark.parametrize(
    "refer",
    [
        lambda layer: None,
        lambda layer: layer.weight.chunk(2),
        lambda layer: layer.weight.detach()[1:].t(),
        lambda layer: layer(layer(torch.ones(2, 4))),
        lambda layer: layer.state_dict(),
        torch.jit.script,
    ],
)
def test_torchs_own_references_follow_and_a_write_is_private(refer, monkeypatch):
    layer = torch.nn.Linear(4, 4)
    view = torch.nn.init.ones_(layer.weight).data[1]
    reference = refer(layer)
    stored, is_shared = share(layer.weight, monkeypatch)
    assert is_shared
    assert layer.weight.sum() == 16 and is_copy_on_write(layer.weight.untyped_storage())
    view.mul_(2)
    assert (layer.weight.sum(), stored.sum()) == (20, 16)
    assert not is_copy_on_write(layer.weight.untyped_storage())
    assert layer.weight.data.resize_(100)[:16].sum() == 20
    del reference


@pytest.mark.parametrize(
    "refer",
    [
        lambda weight: torch.to_dlpack(weight),
        lambda weight: torch.to_dlpack(weight[1:]),
        lambda weight: torch.from_dlpack(weight.detach()),
        lambda weight: weight.untyped_storage()[:],
    ],
)
def test_a_weight_that_native_code_holds_keeps_its_address(refer, monkeypatch):
    weight = torch.ones(4, 4)
    reference = refer(weight)
    assert not share(weight, monkeypatch)[1]
    del reference
    assert share(weight, monkeypatch)[1]
