"""What sharing_test.py runs in the interpreters."""

import ctypes
import gc
import threading
import time
import weakref
from functools import partial

import numpy
import torch
import torch_deploy
from torch.testing._internal.two_tensor import TwoTensor


def add_through_data(model):
    model.scale.data += 1


def write_on_another_stream(model):
    """The default stream is busy, and torch would queue its copy of the weight there."""
    stream = torch.cuda.Stream() if model.scale.is_cuda else None
    if stream:
        torch.cuda.synchronize()
        torch.cuda._sleep(200_000_000)
    with torch.cuda.stream(stream):
        model.scale.zero_()
    if stream:
        torch.cuda.synchronize()


WRITES = {
    "data": add_through_data,
    "load": lambda model: model.load_state_dict({"scale": model.scale + 1}, strict=False),
    "init": lambda model: torch.nn.init.zeros_(model.scale),
    "view": lambda model: model.scale.data[:9].zero_(),
    "state_dict": lambda model: model.state_dict()["scale"].zero_(),
    "out": lambda model: torch.neg(model.scale, out=model.scale),
    "stream": write_on_another_stream,
    "dlpack": lambda model: torch.from_dlpack(model.scale.detach()).zero_(),
}


@torch.no_grad()
def write(model, how):
    WRITES[how](model)


def replace_and_write(model):
    model.scale.data = model.scale.data.clone()
    add_through_data(model)
    with torch.no_grad():
        model.scale.add_(1)


def halved(device):
    def load():
        return torch.full((2,), 8.0, device=device), numpy.full((2, 3), 8.0).T, torch.ones(0)

    values = torch_deploy.shared("w", load)
    for value in values:
        value *= 0.5
    return [value.tolist() for value in values]


def lazy_and_wrapped(device):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64, False, device), torch.nn.LazyLinear(2))
    parts = (torch.full((4096,), n, dtype=torch.int8, device=device) for n in (1, 2))
    model.wrapped = torch.nn.Parameter(TwoTensor(*parts), requires_grad=False)
    return model


def scattered(device):
    """Keeps its models as a script would, and returns none of them."""
    global LINEAR, VIEW, SKELETON
    torch.manual_seed(0)
    LINEAR = torch.nn.Linear(32, 32, False, device)
    VIEW = LINEAR.weight.detach()[1]
    SKELETON = torch.nn.Linear(5, 5, device="meta")
    scattered.script = torch.jit.script(torch.nn.Linear(64, 64, False, device))
    scattered.bare = torch.nn.Parameter(torch.rand(1024, device=device))
    gc.freeze()
    garbage = [torch.nn.Linear(128, 128, device=device)]
    garbage.append(garbage)
    return torch_deploy.AllModels()


def garbage_goes_after_sharing():
    model = torch.nn.Linear(64, 64)
    model.cycle, reference = [model], weakref.ref(model)
    torch_deploy.share_models()
    del model
    gc.collect()
    return reference() is None


def view_follows_and_model_can_go():
    global LINEAR
    follows, model = VIEW.data_ptr() == LINEAR.weight[1].data_ptr(), weakref.ref(LINEAR)
    del LINEAR
    return follows and model() is None


def quantized():
    model = torch.nn.Sequential(torch.nn.Linear(256, 256))
    return torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, dtype=torch.qint8)


def frozen():
    return torch.jit.freeze(torch.jit.script(torch.nn.Linear(4, 4).eval()))


def through_address(weight):
    address, size = weight.data_ptr(), weight.nbytes
    if weight.is_cpu:
        return lambda: torch.frombuffer(
            bytearray(ctypes.string_at(address, size)), dtype=weight.dtype
        )
    storage = torch._C._construct_storage_from_data_pointer(address, weight.device, size)
    return weight.new_empty(0).set_(storage).clone


def through_graph(weight):
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        copy = weight + 0
    return lambda: (graph.replay(), copy)[1]


def through_history(weight):
    x = torch.ones_like(weight, requires_grad=True)
    y = (x * weight.t().t()).sum()
    return lambda: y.grad_fn.next_functions[0][0]._raw_saved_other.data.detach()


# Each refers to a weight, and returns a function that reads it through that reference.
REFERENCES = {
    "chunk": lambda weight: partial(torch.cat, weight.requires_grad_(False).chunk(2)),
    "view": lambda weight: weight.detach().t().t().clone,
    "history": through_history,
    "numpy": lambda weight: partial(torch.tensor, weight.detach().numpy()),
    "dlpack": lambda weight: torch.from_dlpack(weight.detach()).clone,
    "capsule": lambda weight: partial(torch.from_dlpack, torch.to_dlpack(weight.data)),
    "storage": lambda weight: weight.new_empty(0).set_(weight.untyped_storage()[:]).clone,
    "address": through_address,
    "graph": through_graph,
}


class Referring:
    def __init__(self, how, device):
        self.weight = torch.nn.Parameter(torch.ones(64, 64, device=device))
        self.read = REFERENCES[how](self.weight)

    def write_and_read(self):
        """After other tensors have taken whatever memory was freed."""
        others = [torch.full_like(self.weight, -1) for _ in range(100)]
        self.weight.data.add_(torch_deploy.interpreter_index() + 1)
        return self.read().unique().tolist(), others[0][0, 0].item()


class OwnedElsewhere:
    def __init__(self):
        self.table = numpy.ones((64, 1024), "float32")
        self.on_array = torch.nn.Parameter(torch.from_numpy(self.table))
        self.for_children = torch.nn.Parameter(torch.ones(64, 1024)).share_memory_()

    def write_and_read(self):
        self.table[:] = 2
        return self.on_array.unique().tolist(), self.for_children.is_shared()


def mapped(path):
    return torch.nn.ParameterDict(torch.load(path, mmap=True))


class Busy:
    """One thread runs the model while it is being shared, and another writes to it."""

    def __init__(self, device):
        self.read = torch.nn.Parameter(torch.ones(2000, 1024, device=device), False)
        self.written = torch.nn.Parameter(torch.zeros(2000, 1024, device=device), False)
        self.steps, self.wrong, self.is_done = 0, 0, False
        self.threads = [threading.Thread(target=each) for each in (self.run, self.train)]
        for thread in self.threads:
            thread.start()

    def run(self):
        while not self.is_done:
            self.wrong += torch.ne(self.read, 1).any().item()
            time.sleep(0.002)

    def train(self):
        while not self.is_done:
            self.written.data.add_(1)
            self.steps += 1
            time.sleep(0.01)

    def finish(self):
        self.is_done = True
        for thread in self.threads:
            thread.join()
        return self.wrong, self.written.sub(self.steps).unique().tolist()


def load_later(device):
    """It is made, and only after a pause gets its weights."""
    global LATE
    LATE = torch.nn.Linear(512, 512, False, device)
    time.sleep(2.5 * torch_deploy.interpreter_index())
    LATE.load_state_dict({"weight": torch.full((512, 512), 3.0)})


def sum_of_late():
    return LATE.weight.sum().item()


def materialize_in_threads(model):
    barrier = threading.Barrier(8)

    def take():
        barrier.wait()
        model.embedding.weight.data.mul_(1)

    threads = [threading.Thread(target=take) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def copy_through_ordering_allocator():
    """With the CPU's allocator, and a mock of CUDA. Returns the streams that it has waited for."""
    from _torch_deploy_guest.replicas.copy_on_write import steps_to_read
    from _torch_deploy_native import ordering_allocator
    from _torch_deploy_wire import storages

    def current_stream(gpu, stream):
        ctypes.c_void_p.from_address(stream).value = 7

    waits, declare = [], partial(ctypes.CFUNCTYPE, None)
    mocks = (
        declare(ctypes.c_int, ctypes.c_void_p)(current_stream),
        declare(ctypes.c_void_p, ctypes.c_void_p)(lambda stream, status: None),
        declare(ctypes.c_void_p)(waits.append),
    )
    weight = torch.arange(4)
    steps, memory = steps_to_read(weight.untyped_storage())
    assert not any(step() for step in steps)
    addresses = (ctypes.cast(each, ctypes.c_void_p).value for each in mocks)
    allocator = ordering_allocator(storages.stock_allocator(weight.device), *addresses)
    storages.set_allocator(weight.untyped_storage(), allocator)
    return weight.add_(1).tolist(), storages.as_bytes(memory).view(torch.int64).tolist(), waits


def load_checkpoint(path):
    return torch.nn.ParameterDict(torch.load(path))
