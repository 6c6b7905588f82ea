"""Replicas with weights and modes."""

import asyncio
import weakref

import torch
import torch_deploy

SIZE = 512
WEIGHT_BYTES = SIZE * SIZE * 4
alive = weakref.WeakSet()


def seeded_layer():
    torch.manual_seed(0)
    layer = torch.nn.Sequential(torch.nn.Linear(SIZE, SIZE, bias=False), torch.nn.Dropout())
    return layer.to(torch_deploy.current_device())


def load_base(log):
    with open(log, "a") as file:
        file.write("loaded\n")
    return torch.rand(SIZE, SIZE, device=torch_deploy.current_device())


class Adapter:
    def __init__(self, log, shift, scope="pool"):
        base = torch_deploy.shared("base", lambda: load_base(log), scope=scope)
        self.layer = torch.nn.Linear(SIZE, SIZE, bias=False, device="meta")
        self.layer.weight = torch.nn.Parameter(base, requires_grad=False)
        self.shift = shift

    def __call__(self):
        return self.layer.weight[0, 0].item() + self.shift

    def merge(self):
        self.layer.weight.add_(1)
        return self()


def modes():
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
    )


class Moody:
    async def __call__(self, mode):
        scope = {
            "none": torch.enable_grad,
            "no_grad": torch.no_grad,
            "inference": torch.inference_mode,
            "autocast": lambda: torch.autocast("cpu"),
        }[mode]
        with scope():
            inside, seen = modes(), set()
            for _ in range(5):
                await asyncio.sleep(0.002)
                seen |= {modes(), await asyncio.create_task(self.look())}
        return seen == {inside}, modes()

    async def look(self):
        await asyncio.sleep(0)
        return modes()


def index_out_of_range():
    return torch.zeros(1, device="cuda")[torch.tensor([5], device="cuda")].item()


def run_out_of_memory():
    torch.empty(1 << 42, device="cuda")


def load_layer(path):
    layer = torch.nn.Linear(1, 1, bias=False)
    layer.load_state_dict(torch.load(path))
    return layer
