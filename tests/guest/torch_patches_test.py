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
