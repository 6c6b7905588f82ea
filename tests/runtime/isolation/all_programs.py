"""The table, filled."""

from tests.runtime.isolation import (  # noqa: F401
    directory_programs,
    environment_programs,
    identity_programs,
    libc_programs,
    locale_programs,
    lock_programs,
    reuse_programs,
    signal_programs,
    worker_programs,
)
from tests.runtime.isolation.table import OF_ROWS, PROGRAMS, REFUSED, ROWS  # noqa: F401
