"""What graph_checks_test.py runs in the interpreters, and in the host for comparison."""

import concurrent.futures
import functools
import math
import random
import threading
import time

import torch


@functools.lru_cache(maxsize=2)
def cached_matrix(size):
    return torch.eye(size, device="cuda", dtype=torch.bfloat16) * size


def write_through_data(x, state):
    state.data.add_(x.mean(0))
    return x + state


def write_in_a_kernel(x, state):
    return torch.nn.functional.batch_norm(x, state, torch.ones_like(state), training=True)


def write_the_same_at_first(x, state):
    state.data.copy_(x[0].clamp(min=2))
    return x * 2


def pass_to_a_thread(x, state):
    thread = threading.Thread(target=lambda: results.append(x.cumsum(0)))
    results = []
    thread.start()
    thread.join()
    return results[0] + 1


FORWARDS = {
    "data": write_through_data,
    "kernel": write_in_a_kernel,
    "same at first": write_the_same_at_first,
    "thread": pass_to_a_thread,
    "strides": lambda x, state: x.as_strided((4,), (1,)) + 0,
    "transposes": lambda x, state: x.t_() + 0,
    "integers": lambda x, state: x.long() + torch.cuda.is_current_stream_capturing(),
    "booleans": lambda x, state: (x > 0) ^ torch.cuda.is_current_stream_capturing(),
    "dropout": lambda x, state: torch.nn.functional.dropout(x),
    "nan": lambda x, state: x / 0 * 0,
}


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Stateful(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        total = torch.zeros(4, device="cuda")
        self.total = torch.nn.Parameter(total) if kind == "parameter" else torch.nn.Buffer(total)

    def forward(self, x, state):
        return self.total.data.add_(x[0]) + 0


class Caller:
    """Passes its own tensors to a module, and says what has become of them."""

    def __init__(self, kind):
        self.module = Function(FORWARDS[kind]) if kind in FORWARDS else Stateful(kind)

    @torch.no_grad()
    def __call__(self):
        torch.manual_seed(0)
        state, seen = torch.zeros(4, device="cuda"), []
        for step in range(10):
            x = torch.arange(16.0, device="cuda").view(4, 4) / 16 + step
            x = x.t() if step > 6 else x
            seen.append((self.module(x, state).clone(), x, state.clone()))
        return seen


def with_pythons_random():
    return Function(lambda x: x * random.random())


def with_cache(kind):
    uses = {"sum": lambda x, m: x + m, "product": torch.matmul, "copy": lambda x, m: m.clone()}
    return Function(lambda x: uses[kind](x, cached_matrix(len(x))))


def with_hidden_factor(dtype):
    """A replay does not look into installed packages, nor into the standard library."""
    set_hidden_factor(1)
    module = Function(lambda x: (x * math.hidden_factor).to(dtype))
    module.set_hidden_factor = set_hidden_factor
    return module


def set_hidden_factor(factor):
    math.hidden_factor = factor


class Projection(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix = torch.nn.Buffer(torch.arange(16.0, device="cuda").view(4, 4))

    def forward(self, x):
        return (x * self.matrix).sum(0)

    def change(self, how):
        if how == "strides":
            self.matrix.t_()
        else:
            self.matrix.data = self.matrix[:1] if how == "shape" else self.matrix[1:2]


class OnTwoStreams:
    def __init__(self):
        self.module = Function(lambda x: (torch.cuda._sleep(5_000_000), x + 0)[1])

    def __call__(self):
        inputs = [torch.full((4,), float(n), device="cuda") for n in range(12)]
        streams, answers = [torch.cuda.Stream(), torch.cuda.Stream()], []
        torch.cuda.synchronize()
        for at, x in enumerate(inputs):
            with torch.cuda.stream(streams[at % 2]):
                answers.append(self.module(x))
        torch.cuda.synchronize()
        return [each[0].item() for each in answers]


class BesideAThread:
    """Its thread waits for the GPU all the time, also while the module is being captured."""

    def __init__(self):
        self.module = Function(lambda x: (time.sleep(0.05), x + 1)[1])

    def __call__(self, x):
        def wait_for_gpu():
            while not is_done.is_set():
                x.sum().item()

        is_done = threading.Event()
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            waiting = thread.submit(wait_for_gpu)
            answers = [self.module(x) for _ in range(4)]
            is_done.set()
        return answers[-1], waiting.exception()


def vision_model(kind):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    if kind in ("resnet", "convnext"):
        sizes = {"hidden_sizes": [16, 32], "depths": [1, 1], "num_stages": 2}
    config = transformers.AutoConfig.for_model(kind, image_size=64, **sizes)
    return transformers.AutoModel.from_config(config).eval().cuda()


def text_model(kind):
    from tests.runtime.python_host import batching_architectures_code

    return batching_architectures_code.load(kind).cuda()
