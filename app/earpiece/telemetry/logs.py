"""The log: one JSON object per line, on standard error."""

import logging
import os
from typing import Any

import msgspec

from earpiece.records import Record
from earpiece.wire.secrets import without_queries

_LOGGER = logging.getLogger("earpiece")
_encode = msgspec.json.Encoder().encode


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        line: dict[str, Any] = {
            "level": record.levelname.lower(),
            "time": round(record.created, 3),
            "logger": record.name,
            "message": without_queries(record.getMessage()).encode(errors="replace").decode(),
        }
        if record.exc_info:
            line["traceback"] = without_queries(
                logging.Formatter().formatException(record.exc_info)
            )
        _write(_encode(line) + b"\n")


_HANDLER = _Handler()


def configure_logging(level: str) -> None:
    """Takes over the process's logging, so only a command may call it."""
    logging.basicConfig(handlers=[_HANDLER], level=logging.WARNING, force=True)
    _LOGGER.setLevel(level.upper())


def log_request(record: Record) -> None:
    if not _LOGGER.isEnabledFor(logging.INFO):
        return
    if _HANDLER in logging.root.handlers:  # going through `logging` costs a tenth of a request
        _write(b'{"level":"info","message":"request",%s\n' % _encode(record)[1:])
    else:  # the app is part of another program, which has its own handlers
        _LOGGER.info("request %s", _encode(record).decode())


def _write(line: bytes) -> None:
    try:  # noqa: SIM105 (`suppress` is slower)
        os.write(2, line)
    except OSError:  # a full disk or a closed pipe must not fail a request
        pass
