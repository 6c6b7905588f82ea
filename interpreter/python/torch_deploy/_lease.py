"""A lease on one interpreter."""

from __future__ import annotations

from typing import Any, Self

from torch_deploy._core import native, relaying
from torch_deploy._lifetime import Owner
from torch_deploy._objects import Handle, Replicated


class Lease:
    """One interpreter, which runs nobody else's calls until the lease ends."""

    def __init__(self, owner: Owner, lease: native.Lease) -> None:
        self._owner = owner
        self._lease = lease

    @property
    def index(self) -> int:
        """The interpreter's place in the pool."""
        return self._lease.index()

    def _named(self, name: str) -> Handle:
        if not isinstance(name, str):
            raise TypeError(
                f'A lease looks up a "module:name", and not {name!r}. For a function, use'
                " lease.local(pool.lookup(function))."
            )
        return Handle(self._owner, self._lease.local(self._owner.core.named(name)))

    def exec(self, source: str, timeout: float | None = None) -> None:
        """Runs source text in the interpreter's own `__main__`, which outlasts the lease."""
        self._named("_torch_deploy_guest.boot.session:execute").with_options(timeout=timeout)(
            source
        )

    def eval(self, source: str, timeout: float | None = None) -> Any:
        """Evaluates an expression in that `__main__`, and returns its value."""
        evaluate = self._named("_torch_deploy_guest.boot.session:evaluate")
        return evaluate.with_options(timeout=timeout)(source)

    def lookup(self, name: str) -> Handle:
        """Returns a Handle to "package.module:name" in this interpreter."""
        named = self._named(name)
        relaying(named._target.check_name)
        return named

    def local(self, replicated: Replicated) -> Handle:
        """Returns a Handle to this interpreter's replica of the object."""
        return Handle(self._owner, self._lease.local(replicated._target), replicated._function)

    def release(self) -> None:
        """Ends the lease, as the end of a `with` block does."""
        self._lease.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()
