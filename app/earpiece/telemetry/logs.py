"""The log: one JSON object per line, on standard error."""

import logging
import os
from typing import Any

import msgspec

from earpiece.records import Record
from earpiece.wire.secrets import without_queries

_LOGGER = logging.getLogger("earpiece")
_ATOMIC_BYTES = 4096  # a longer write to a pipe could mix with another worker's
_queued = bytearray()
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


def configure_logging(level: str) -> None:
    logging.basicConfig(handlers=[_Handler()], level=logging.WARNING, force=True)
    _LOGGER.setLevel(level.upper())


def log_request(record: Record) -> None:
    """Writes the record itself. The `logging` module would cost a tenth of a whole request."""
    queue_request(record)
    flush_requests()


def queue_request(record: Record) -> None:
    """Keeps the line for `flush_requests`, so that requests which end together share one write."""
    if _LOGGER.isEnabledFor(logging.INFO):
        line = b'{"level":"info","message":"request",%s\n' % _encode(record)[1:]
        if len(_queued) + len(line) > _ATOMIC_BYTES:
            flush_requests()
        _queued.extend(line)


def flush_requests() -> None:
    if _queued:
        _write(bytes(_queued))
        _queued.clear()


def _write(line: bytes) -> None:
    try:  # noqa: SIM105 (`suppress` is slower)
        os.write(2, line)
    except OSError:  # a full disk or a closed pipe must not fail a request
        pass
