"""What multiprocessing hands down to a process that it spawns."""

import atexit
import os
import sys
from typing import NamedTuple


class Parentage(NamedTuple):
    authkey: bytes
    start_method: str | None
    # The pipe to the process that removes leaked shared memory and semaphores.
    tracker: int | None


def describe() -> Parentage:
    """In the host."""
    import multiprocessing

    tracking = sys.modules.get("multiprocessing.resource_tracker")
    if tracking and "multiprocessing.shared_memory" in sys.modules:
        # A tracker of the interpreter's own would take the host's memory for leaked.
        tracking.ensure_running()
    return Parentage(
        bytes(multiprocessing.current_process().authkey),
        multiprocessing.get_start_method(allow_none=True),
        tracking._resource_tracker._fd if tracking else None,
    )


@atexit.register
def _let_the_tracker_outlive_us() -> None:
    """Python 3.12.10 and later would wait for it to end, as it does once no pipe to it is open.

    Interpreters keep theirs for as long as the process lasts.
    """
    if tracking := sys.modules.get("multiprocessing.resource_tracker"):
        tracking._resource_tracker._pid = None


def adopt(parentage: Parentage) -> None:
    """In an interpreter."""
    import multiprocessing

    multiprocessing.current_process().authkey = parentage.authkey
    multiprocessing.set_start_method(parentage.start_method, force=True)
    if parentage.tracker is not None:
        from multiprocessing.resource_tracker import _resource_tracker as tracker

        if tracker._fd is None:  # type: ignore[attr-defined]
            tracker._fd = os.dup(parentage.tracker)  # type: ignore[attr-defined]
