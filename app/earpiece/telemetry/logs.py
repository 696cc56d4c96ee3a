"""The log: one JSON object per line, on standard error."""

import logging
import os
from collections.abc import Iterable
from select import PIPE_BUF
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


def log_requests(records: Iterable[Record]) -> None:
    if not _LOGGER.isEnabledFor(logging.INFO):
        return
    if _HANDLER not in logging.root.handlers:  # the app is part of a program with its own handlers
        for record in records:
            _LOGGER.info("request %s", _encode(record).decode())
        return
    lines = b""  # going through `logging` would cost a tenth of each request
    for record in records:
        line = b'{"level":"info","message":"request",%s\n' % _encode(record)[1:]
        if lines and len(lines) + len(line) > PIPE_BUF:  # or it may mix with another worker's
            _write(lines)
            lines = b""
        lines += line
    _write(lines)


def _write(line: bytes) -> None:
    try:  # noqa: SIM105 (`suppress` is slower)
        os.write(2, line)
    except OSError:  # a full disk or a closed pipe must not fail a request
        pass
