"""torch_deploy.AllModels: finds the models of the whole interpreter."""

import gc
import sys
from typing import Any


def live_modules_and_tensors() -> list[Any]:
    """Plain tensors too, since one may be a view of a parameter, and must move with it."""
    if not (torch := sys.modules.get("torch")):
        return []
    gc.unfreeze()  # Servers freeze what they have loaded, which hides it from the collector.
    gc.collect()
    kinds = torch.nn.Module, torch.Tensor
    return [each for each in gc.get_objects() if issubclass(type(each), kinds)]
