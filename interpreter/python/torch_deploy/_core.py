"""The native module. Inside an interpreter there is none, and using it says so."""

from typing import TYPE_CHECKING, NoReturn

from _torch_deploy_wire import context
from _torch_deploy_wire.errors import PoolError

__all__ = ["native"]


class _Absent:
    def __getattr__(self, name: str) -> NoReturn:
        raise PoolError(
            "An interpreter cannot open a pool. If it was importing your main module, put the"
            ' code that opens the pool under `if __name__ == "__main__":`.'
        )


if TYPE_CHECKING or context.index is None:
    import torch_deploy._native as native
else:
    native = _Absent()
