"""Takes a forward's result apart, so that a replay can build a new one from other tensors."""

import sys
from typing import Any

from torch.utils import _pytree as pytree


class _Cache:
    """Holds a cache of transformers, which its decoders return and pytree cannot look into."""

    def __init__(self, cache: Any) -> None:
        self.cache = cache

    def flatten(self) -> tuple[list[Any], Any]:
        attributes = vars(self.cache)
        return _with_caches_held(list(attributes.values())), (type(self.cache), tuple(attributes))

    @staticmethod
    def unflatten(values: Any, context: Any) -> Any:
        kind, names = context
        cache = object.__new__(kind)
        vars(cache).update(zip(names, values, strict=True))
        return cache


pytree.register_pytree_node(_Cache, _Cache.flatten, _Cache.unflatten)


def _with_caches_held(value: Any) -> Any:
    module = sys.modules.get("transformers.cache_utils")
    names = "DynamicCache", "DynamicLayer", "EncoderDecoderCache"
    kinds = tuple(getattr(module, name) for name in names if hasattr(module, name))
    return pytree.tree_map(lambda leaf: _Cache(leaf) if isinstance(leaf, kinds) else leaf, value)


def flatten_result(result: Any) -> tuple[list[Any], Any]:
    """Returns the leaves, and the structure that pytree.tree_unflatten takes."""
    leaves, structure = pytree.tree_flatten(_with_caches_held(result))
    return leaves, structure
