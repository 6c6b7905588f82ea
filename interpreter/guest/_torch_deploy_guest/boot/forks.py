"""Gives a forked child the signal handling of plain Python, now that the process is its own."""

import _signal
import os

_PYTHON_DEFAULTS = {
    _signal.SIGINT: _signal.default_int_handler,
    _signal.SIGPIPE: _signal.SIG_IGN,
    _signal.SIGXFSZ: _signal.SIG_IGN,
}
_is_in_host = True


def _install_handlers() -> None:
    """In the host, signal.signal() only notes a handler for a signal that is the host's."""
    global _is_in_host
    if not _is_in_host:
        return
    _is_in_host = False
    for number in _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}:
        noted = _signal.getsignal(number)
        handler = noted if noted not in (None, _signal.SIG_DFL) else _PYTHON_DEFAULTS.get(number)
        if handler is not None:
            _signal.signal(number, handler)


os.register_at_fork(after_in_child=_install_handlers)
