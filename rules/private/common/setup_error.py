"""Failures that the user can put right, reported without a traceback."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable


class SetupError(Exception):
    """Its message names the cause and the remedy."""


def full_disk() -> SetupError:
    return SetupError(
        f"The disk is full. Free some space for {os.getcwd()}, and run the same command again."
    )


def check_for_full_disk(message: str) -> None:
    """`message` is what another program said as it failed."""
    if os.strerror(errno.ENOSPC) in message:
        raise full_disk()


def run_main(main: Callable[[], None]) -> None:
    try:
        main()
    except SetupError as error:
        sys.exit(str(error))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        sys.exit(str(full_disk()))
