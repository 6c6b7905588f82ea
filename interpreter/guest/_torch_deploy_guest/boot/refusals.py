"""Names the cause of what the loader refuses, which has only an error number to say why."""

import contextlib
import errno
import functools
import os
import posix
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from _torch_deploy_guest.boot import family
from _torch_deploy_guest.boot.around_import import around_import

_HOSTS = {
    "user": "setuid seteuid setreuid setresuid",
    "groups": "setgid setegid setregid setresgid setgroups initgroups",
    "session and process group": "setsid setpgrp setpgid login_tty",
    "root directory": "chroot",
}
_SHARED = (
    "Cannot call {}: an interpreter shares the host's {}. Make that change in the host, or in a"
    " child process"
)
_EXEC = "Cannot call {}: it would replace the host's program. Start a child process instead"


def explain() -> None:
    for what, names in _HOSTS.items():
        for name in names.split():
            name_the_cause([os, posix], name, _SHARED.format(name, what))
    for name in ("execv", "execve"):
        name_the_cause([os, posix], name, _EXEC.format(name))
    if "resource" in sys.builtin_module_names or "resource" in sys.modules:
        with _explaining_limits(__import__("resource")):
            pass
    else:
        around_import("resource", _explaining_limits)


@contextlib.contextmanager
def _explaining_limits(resource: ModuleType) -> Iterator[None]:
    yield
    what = "resource limits, and can only raise them, as far as the system allows"
    for name in ("setrlimit", "prlimit"):
        name_the_cause([resource], name, _SHARED.format(name, what))


def name_the_cause(modules: list[ModuleType], name: str, message: str) -> None:
    """Gives that message to the error that this function of those modules raises for EPERM."""
    function: Callable[..., Any] | None = getattr(modules[0], name, None)
    if function is None:
        return

    @functools.wraps(function)
    def explained(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except PermissionError as error:
            if error.errno != errno.EPERM or not family.is_in_host():
                raise
            raise PermissionError(errno.EPERM, message) from None
        except ValueError as error:  # setrlimit's word for EPERM
            if "not allowed" not in str(error) or not family.is_in_host():
                raise
            raise ValueError(message) from None

    if function in os.supports_fd:
        os.supports_fd.add(explained)
    for module in modules:
        setattr(module, name, explained)
