"""Chooses the modules that replay CUDA graphs: the outermost ones, and their large parts."""

import threading
from collections.abc import Iterator
from typing import Any

import torch

from _torch_deploy_guest.devices.chosen import device
from _torch_deploy_guest.replicas.graph_replay import Replayer
from _torch_deploy_guest.replicas.inventory import walk
from _torch_deploy_guest.replicas.live_objects import live_instances
from _torch_deploy_guest.replicas.python_state import StateWatch
from _torch_deploy_guest.replicas.stand_ins import Setter, StandIn, Watched

# A replay costs about as much as calling a few modules does.
_SMALLEST_PART = 16
_CONTAINERS = torch.nn.ModuleList, torch.nn.ModuleDict


def replay_modules(replica: Any) -> None:
    """For replicate's cuda_graphs: the replica itself, or the modules that it holds."""
    modules = [item for item in walk(replica) if issubclass(type(item), torch.nn.Module)]
    if not modules:
        raise ValueError(
            f"cuda_graphs needs a torch.nn.Module, and the {type(replica).__name__} that the"
            " factory returned neither is one nor holds one."
        )
    if device.name != "cpu":
        for module in _outermost(modules):
            _start_replaying(module, keeps_autograd=False)


def replay_all_modules() -> None:
    """For an app's models on a GPU. The app has not said that it can do without autograd."""
    for module in _outermost(live_instances(torch.nn.Module)):
        parameters = (x for each in _within(module) for x in _members(each, "_parameters"))
        if any(each.is_cuda for each in parameters):
            _start_replaying(module, keeps_autograd=True)


def _members(module: Any, kind: str = "_modules") -> list[Any]:
    """Another thread may still be constructing the module."""
    return [each for each in list(vars(module).get(kind, {}).values()) if each is not None]


def _within(module: Any) -> list[Any]:
    """Itself too. A module may hold its parent."""
    found, seen = [module], {id(module)}
    for each in found:
        new = {id(child): child for child in _members(each) if id(child) not in seen}
        seen.update(new)
        found += new.values()
    return found


def _outermost(modules: list[Any]) -> Iterator[Any]:
    inner = {id(child) for module in modules for child in _members(module)}
    pending = [module for module in modules if id(module) not in inner]
    for module in pending:
        if isinstance(module, _CONTAINERS):
            pending += _members(module)
        else:
            yield module


def _large_parts(module: Any) -> list[Any]:
    """A container has no forward, and a part of a TorchScript module may have none."""
    whole = len(_within(module))
    return [
        part
        for part in _members(module)
        if max(_SMALLEST_PART, whole / 4) <= len(_within(part)) < whole
        and not isinstance(part, (*_CONTAINERS, torch.jit.ScriptModule))
    ]


def _start_replaying(module: Any, keeps_autograd: bool) -> None:
    forward = getattr(module, "forward", None)
    if forward is None or isinstance(forward, Replayer):
        return
    parts = _large_parts(module)
    for part in parts:
        # Where a part has autograd, the whole has turned it on, and so needs it.
        _start_replaying(part, keeps_autograd=True)
    watched = Watched(module, StateWatch(module, ignored=StandIn), threading.RLock())
    vars(module).update(forward=Replayer(watched, bool(parts), keeps_autograd))
    if not isinstance(module, torch.jit.ScriptModule):
        vars(module).update(to=Setter(watched, "to"), train=Setter(watched, "train"))
