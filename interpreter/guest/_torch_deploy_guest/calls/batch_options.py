"""The arguments of batched(), as host/pools/batches.cc sends them."""

import contextlib
from collections.abc import Iterator
from typing import Any

from _torch_deploy_guest.calls import guard, padding
from _torch_deploy_guest.calls.parameters import Parameters


class BatchOptions:
    """They name each argument, if `function` has a name for its position."""

    def __init__(self, settings: tuple[Any, ...], function: Any) -> None:
        batch_args, self.retry_alone, self._max_batch, self.max_rows, pad = settings
        self.parameters = Parameters(function if batch_args or pad else None)
        # Empty if any argument may hold rows.
        self.batch_args = set(map(self.parameters.name_of, batch_args))
        self.pad: padding.Pad | None = None
        if pad:
            fill = {self.parameters.name_of(key): value for key, value in pad[0].items()}
            self.pad = padding.Pad(fill, *pad[1:])
            self.batch_args.update(fill if batch_args else ())

    @staticmethod
    def retries_alone(settings: tuple[Any, ...]) -> bool:
        """Decoding needs this before the function is known."""
        return bool(settings[1])

    @contextlib.contextmanager
    def scope(self, *, is_warm_up: bool = False) -> Iterator[None]:
        full = self.max_rows or self._max_batch
        token = padding.rounding.set(self.pad and padding.Rounding(self.pad, full, is_warm_up))
        try:
            with guard.scope_of_calls():
                yield
        finally:
            padding.rounding.reset(token)
