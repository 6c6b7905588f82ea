"""What each of our patches assumes of torch. These fail if torch changes under one."""

import inspect
import subprocess
import sys

import torch
from _torch_deploy_guest.torch_patches import postponed_imports


def test_graph_capture_wraps_the_functions_that_torch_goes_through():
    parameters = inspect.signature(torch.cuda.CUDAGraph.capture_begin).parameters
    assert list(parameters)[:3] == ["self", "pool", "capture_error_mode"]
    assert parameters["capture_error_mode"].default == "global"
    assert ".capture_begin(" in inspect.getsource(torch.cuda.graph.__enter__)
    assert ".capture_end(" in inspect.getsource(torch.cuda.graph.__exit__)
    assert "torch._C._cuda_synchronize(" in inspect.getsource(torch.cuda.synchronize)
    waiting = inspect.getsource(torch.accelerator.synchronize)
    assert "torch._C._accelerator_synchronizeDevice(" in waiting


def test_postponed_imports_and_thrifty_import_still_save_what_they_are_for():
    source = """
import importlib.util, linecache, sys
from _torch_deploy_guest.torch_patches import postponed_imports, thrifty_import
spec = importlib.util.find_spec("torch")
torch = sys.modules["torch"] = importlib.util.module_from_spec(spec)
read, update = set(), linecache.updatecache
linecache.updatecache = lambda path, *rest: read.add(path) or update(path, *rest)
with thrifty_import.thrifty_import(), postponed_imports.postponing(torch):
    spec.loader.exec_module(torch)
print(len(read), len(read & linecache.cache.keys()), *sys.modules)
"""
    read, kept, *modules = subprocess.check_output(
        [sys.executable, "-c", source], text=True
    ).split()
    assert int(kept) < int(read) / 2
    postponed = {f"torch.{name}" for name in postponed_imports._POSTPONED}
    assert postponed <= sys.modules.keys()
    assert not postponed & set(modules)


def test_read_only_weights_refuses_or_counts_each_write():
    source = """
import copy, pickle, pytest, torch
from _torch_deploy_guest.torch_patches import read_only_weights
layer = torch.nn.Linear(2, 2)
read_only_weights.protect(layer.weight, "the weight")
counter = read_only_weights.write_counter_of(layer.weight)
for write in ["layer.weight.data += 1", "layer.weight[0] = 1", "layer.reset_parameters()"]:
    with torch.no_grad(), pytest.raises(RuntimeError, match="Cannot write to the weight"):
        exec(write)
before = counter._version
layer.bias.data += 1
for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
    twin.weight.data += 1
    assert type(twin.weight) is torch.nn.Parameter
torch.nn.Parameter(layer.weight.data)
layer(torch.ones(2)).sum().backward()
forward = lambda x: layer(x) + layer.weight.data.sum()
torch.compile(forward, backend="eager", fullgraph=True)(torch.ones(2))
assert (counter._version, counter.numel()) == (before, 0)
layer.weight.data[0].zero_()
assert counter._version == before + 1
"""
    subprocess.run([sys.executable, "-c", source], check=True)
