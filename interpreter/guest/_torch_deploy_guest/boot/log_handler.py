"""Sends what the logging module gets to the host's log sink."""

import logging

from _torch_deploy_native import ask_host

from _torch_deploy_guest.calls import value_codec


class HostLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record).encode(errors="backslashreplace").decode()
            ask_host("log", b"", value_codec.encode_plain((record.levelno, record.name, text)))
        except Exception:
            self.handleError(record)
