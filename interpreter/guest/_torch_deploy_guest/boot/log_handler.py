"""Sends what the logging module gets to the host's log sink."""

import logging

from _torch_deploy_native import ask_host

from _torch_deploy_guest.calls import value_codec


class HostLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record).encode(errors="backslashreplace").decode()
            data = value_codec.encode((record.levelno, record.name, text))[0]
            ask_host("log", b"", (data, [], []))
        except Exception:
            self.handleError(record)
