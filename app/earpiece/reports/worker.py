"""The reports process. It answers on its standard output, and ends when its input does."""

import os
import pickle
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, BinaryIO

from earpiece.errors import GatewayError, Unavailable
from earpiece.reports.messages import LENGTHS, Reply, Step
from earpiece.reports.queries import Queries
from earpiece.store.database import JOURNAL_ERRORS


def main() -> None:
    # Ctrl-C reaches the whole process group, but the gateway may still need answers as it drains.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(5)  # proxied requests come first
    with suppress(EOFError, BrokenPipeError):
        settings, _ = _receive(sys.stdin.buffer)
        with closing(Queries(settings)) as queries, open(os.dup(1), "wb") as output:
            os.dup2(2, 1)  # a stray print must not land among the frames
            _serve(queries, sys.stdin.buffer, output)


def _serve(queries: Queries, source: BinaryIO, output: BinaryIO) -> None:
    jobs: dict[int, Iterator[bytes]] = {}
    while True:
        reply, piece = _advance(queries, jobs, *_receive(source))
        message = pickle.dumps(reply)
        output.writelines([LENGTHS.pack(len(message), len(piece)), message, piece])
        output.flush()


def _advance(
    queries: Queries, jobs: dict[int, Iterator[bytes]], step: Step, body: bytes
) -> tuple[Reply, bytes]:
    for job in step.abandoned:
        jobs.pop(job, None)
    error: GatewayError | None = None
    try:
        if step.query:
            name, arguments = step.query
            jobs[step.job] = getattr(queries, name)(*arguments, *([body] if body else []))
        if (piece := next(jobs[step.job], None)) is not None:
            return Reply(), piece
    except GatewayError as refusal:
        error = refusal
    except JOURNAL_ERRORS as fault:
        error = Unavailable(f"The records cannot be read: {fault}")
    except Exception:
        traceback.print_exc()
        error = GatewayError("The report failed. The gateway's log has the cause.")
    jobs.pop(step.job, None)
    return Reply(done=True, error=error), b""


def _receive(source: BinaryIO) -> tuple[Any, bytes]:
    message_size, body_size = LENGTHS.unpack(_read(source, LENGTHS.size))
    return pickle.loads(_read(source, message_size)), _read(source, body_size)


def _read(source: BinaryIO, size: int) -> bytes:
    if len(data := source.read(size)) < size:
        raise EOFError
    return data


if __name__ == "__main__":
    main()
