"""Finds out whether padding changes a call's answer, by running that call alone too."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from _torch_deploy_wire.interruptions import CallInterrupted
from _torch_deploy_wire.tensors import is_torch

from _torch_deploy_guest.calls.comparing import Comparison
from _torch_deploy_guest.calls.fingerprints import fingerprint

# How far rounding may move a result, as a share of its size, by the coarsest arithmetic in the run.
_FULL_PRECISION = 1e-4
_TOLERANCES = {"torch.float16": 0.03, "torch.bfloat16": 0.12}
# cuDNN computes float32 with fewer bits by default.
_ON_A_GPU = 2e-3
_REPEATS = 4


class PaddingCheck:
    """A function whose answers agree runs only once more. The other runs explain a difference."""

    def __init__(
        self, run_copies: Callable[[int], Any], run_padded: Callable[[], Any] | None
    ) -> None:
        """Runs the call alone.

        Args:
            run_copies: runs so many copies of the call as one unpadded batch, and returns a share.
            run_padded: runs it by itself but padded. None if it is the function that pads.
        """
        self._run_copies, self._run_padded = run_copies, run_padded
        self._before = _RandomState()
        self._alone = run_copies(1)
        self._after = _RandomState()

    def find_error(self) -> str | None:
        """After the batch has raised: whether that was the padding's fault."""
        try:
            if self._run_padded:
                self._run_padded()
        except CallInterrupted:
            raise
        except Exception as error:
            return f"padding makes the function raise {type(error).__name__}"
        return None

    def find_difference(self, found: Any, calls: int) -> str | None:
        """`found` is the call's share of a batch of so many calls."""
        if not Comparison(_FULL_PRECISION).find_difference(found, self._alone):
            return None
        samples, has_same_draws = self._before != self._after, False
        if samples and self._run_padded:
            now = _RandomState()
            self._before.restore()
            try:
                found = self._run_padded()
                has_same_draws = _RandomState() == self._after
            finally:
                now.restore()
        comparison = Comparison(self._find_tolerance(), samples, has_same_draws)
        if not comparison.find_difference(found, self._alone):
            return None
        # These show what varies with no padding: by chance, with time, or with the batch's size.
        others = [self._run_copies(count) for count in (*[1] * _REPEATS, calls)]
        difference = comparison.find_difference(found, self._alone, others)
        return difference and f"padding changes the answer: {difference}"

    def _find_tolerance(self) -> float:
        """Watches one run, since a float that is returned does not say how it was computed."""
        tolerances, modules = {_FULL_PRECISION}, set()
        module_type = getattr(sys.modules.get("torch.nn"), "Module", ())

        def note(tensor: Any) -> None:
            if is_torch(tensor):
                tolerances.add(_TOLERANCES.get(str(tensor.dtype), _ON_A_GPU * tensor.is_cuda))

        def watch(frame: FrameType, event: str, value: Any) -> None:
            if event == "return":
                note(value)
            # A module that is compiled or replayed does not show what it computes on the way.
            elif event == "call" and frame.f_code.co_name == "_call_impl":
                modules.add(frame.f_locals.get("self"))

        outer = sys.getprofile()
        # Inside a compiled function, torch would otherwise compile `watch` too.
        may_compile = "torch._dynamo" in sys.modules
        sys.setprofile(sys.modules["torch"].compiler.disable(watch) if may_compile else watch)
        try:
            self._run_copies(1)
        finally:
            sys.setprofile(outer)
        for module in modules:
            for parameter in module.parameters() if isinstance(module, module_type) else ():
                note(parameter)
        return max(tolerances)


class _RandomState:
    """Of the default generators of Python, numpy and torch."""

    def __init__(self) -> None:
        self._saved: list[tuple[Callable[[Any], Any], Any]] = []
        if random := sys.modules.get("random"):
            self._saved.append((random.setstate, random.getstate()))
        if numpy_random := sys.modules.get("numpy.random"):
            self._saved.append((numpy_random.set_state, numpy_random.get_state()))
        if torch := sys.modules.get("torch"):
            for generator in torch.default_generator, *torch.cuda.default_generators:
                self._saved.append((generator.set_state, generator.get_state()))

    def __eq__(self, other: Any) -> bool:
        """A library that only one of the two has was loaded between them, and is left out."""
        theirs = dict(other._saved)
        return all(
            fingerprint(state, []) == fingerprint(theirs.get(restore, state), [])
            for restore, state in self._saved
        )

    def restore(self) -> None:
        for restore, state in self._saved:
            restore(state)
