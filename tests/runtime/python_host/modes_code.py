"""torch's modes, and code that enters them."""

import contextlib

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode, is_in_torch_dispatch_mode


class Functions(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


class Operators(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def setting(set_to, value, default):
    set_to(value)
    yield
    set_to(default)


MODES = {
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu", torch.float16, cache_enabled=False),
    "device": lambda: torch.device("meta"),
    "default device": lambda: setting(torch.set_default_device, "meta", None),
    "dtype": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    "functions": Functions,
    "operators": Operators,
    "attention": lambda: sdpa_kernel(SDPBackend.MATH),
}


def state():
    """Asked of torch as users would, and not as the guard does."""
    depth = (torch.autocast_increment_nesting(), torch.autocast_decrement_nesting())[1]
    made = torch.ones(2, 2) @ torch.ones(2, 2)
    return {
        "grad": torch.is_grad_enabled(),
        "inference": (torch.is_inference_mode_enabled(), made.is_inference()),
        "autocast": (torch.get_autocast_dtype("cpu"), torch.is_autocast_cache_enabled(), depth),
        "made": (made.dtype, made.device, torch.get_default_device()),
        "functions": len(torch.overrides._get_current_function_mode_stack()),
        "operators": (torch._C._len_torch_dispatch_stack(), is_in_torch_dispatch_mode()),
        "attention": torch.backends.cuda.flash_sdp_enabled(),
    }


def state_in(name):
    with MODES[name]():
        return state()


def spin_through(name):
    while True:
        with MODES[name]():
            pass


left_open = []


def spin_with_open(name):
    left_open.append(MODES[name]())
    left_open[-1].__enter__()
    while True:
        pass


def states_in(name, count=3):
    with MODES[name]():
        for _ in range(count):
            yield state()


def casts_after_an_update():
    """autocast keeps its casts of the weights until the outermost one ends."""
    layer, answers = torch.nn.Linear(1, 1, bias=False), []
    for value in (1.0, 2.0):
        torch.nn.init.constant_(layer.weight, value)
        with torch.autocast("cpu"):
            answers.append(layer(torch.ones(1)).item())
    return answers


# The tickets that stateful_code.py has seen. They are here, as that module is reloaded.
runs = []


def take_runs():
    taken, runs[:] = list(runs), []
    return taken
