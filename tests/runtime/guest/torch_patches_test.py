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


def test_taken_addresses_sees_each_way_to_ask_and_leaves_the_compiler_working():
    source = """
import copy, io, torch, warnings
from _torch_deploy_guest.torch_patches import taken_addresses
taken_addresses.note_taken_addresses(torch)
warnings.simplefilter("ignore")
for way in ["x", "x.data[1:]", "x.untyped_storage()", "x.storage()"]:
    layer = torch.nn.Linear(2, 2)
    x = layer.weight
    torch.save(copy.deepcopy(layer).state_dict() | layer.state_dict(), io.BytesIO())
    assert not taken_addresses.has_been_taken(x.untyped_storage())
    assert 0 <= eval(way).data_ptr() - torch._C._data_address(x) <= 8
    assert taken_addresses.has_been_taken(x.untyped_storage())
torch.compile(lambda y: y + (y.data_ptr() == x.data_ptr()), backend="eager")(torch.ones(2))
"""
    subprocess.run([sys.executable, "-c", source], check=True)
