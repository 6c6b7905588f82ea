"""Sends what the logging module gets to the host's log sink."""

import json
import logging

from _torch_deploy_native import ask_host

from _torch_deploy_guest.calls import value_codec
from _torch_deploy_guest.calls.failures import describe

_STANDARD_FIELDS = {*vars(logging.LogRecord("", 0, "", 0, "", (), None)), "message", "asctime"}


class HostLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record).encode(errors="backslashreplace").decode()
            error = record.exc_info[1] if record.exc_info else None
            extra = {k: _as_json(v) for k, v in vars(record).items() if k not in _STANDARD_FIELDS}
            described = None if error is None else describe(error)
            fields = record.levelno, record.name, text, described, json.dumps(extra)
            ask_host("log", b"", value_codec.encode_plain(fields))
        except Exception:
            self.handleError(record)


def _as_json(value: object) -> object:
    try:
        return json.loads(json.dumps(value, default=repr, allow_nan=False))
    except (TypeError, ValueError):
        return repr(value)
