"""Failures that the user can put right, reported without a traceback."""

from __future__ import annotations

import sys
from collections.abc import Callable


class SetupError(Exception):
    """Its message names the cause and the remedy."""


def run_main(main: Callable[[], None]) -> None:
    try:
        main()
    except SetupError as error:
        sys.exit(str(error))
