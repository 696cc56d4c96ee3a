"""A decoding process: `python -m earpiece.audio.worker`. It does one job after another."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict

import numpy as np
from numpy.typing import NDArray

from earpiece.audio import errors
from earpiece.audio.chunker import cut_up
from earpiece.audio.decode import decode
from earpiece.audio.formats.headers import RATE
from earpiece.audio.measure import PADDING_SECONDS, measure
from earpiece.audio.messages import HELLO, PIECE, PREFIX, Fields, opening
from earpiece.audio.split import Splitter
from earpiece.errors import BadAudio, TooLarge

_NICENESS = 5
_BEAT_SECONDS = 0.1


class _Replies:
    def __init__(self) -> None:
        self._sent_at = time.monotonic()

    def send(self, kind: str, payload: bytes | memoryview = b"", **fields: object) -> None:
        sys.stdout.buffer.write(opening({"kind": kind, **fields}, len(payload)))
        sys.stdout.buffer.write(payload)
        sys.stdout.buffer.flush()
        self._sent_at = time.monotonic()

    def progress(self) -> None:
        """Shows the gateway that a long job does not hang."""
        if time.monotonic() - self._sent_at > _BEAT_SECONDS:
            self.send("progress")


def _inspect(job: Fields, data: memoryview, replies: _Replies) -> None:
    info = measure(data, job["exact_up_to"], job["max_seconds"], replies.progress)
    replies.send("done", info=asdict(info))


def _chunks(job: Fields, data: memoryview, replies: _Replies) -> None:
    def blocks() -> Iterator[NDArray[np.int16]]:
        count = 0
        for block in decode(data):
            count += len(block)
            if count > (job["max_seconds"] + PADDING_SECONDS) * RATE:
                raise errors.too_long(job["max_seconds"])
            replies.progress()
            yield block

    splitter = Splitter(job["limit"], at_pauses=job["cut"] == "pause") if job["limit"] else None
    for start, end, wav, silent, last in cut_up(blocks(), splitter):
        for at in range(0, len(wav), PIECE):
            replies.send("wav", wav[at : at + PIECE])
        replies.send("chunk", start=start / RATE, end=end / RATE, silent=silent, last=last)
    replies.send("done")


def _do_one_job() -> None:
    replies = _Replies()
    fields_bytes, payload_bytes = PREFIX.unpack(_read(PREFIX.size))
    job = json.loads(_read(fields_bytes))
    data = memoryview(_read(payload_bytes))
    try:
        {"inspect": _inspect, "chunks": _chunks}[job["kind"]](job, data, replies)
    except (BadAudio, TooLarge) as error:
        replies.send("refused", message=error.message, too_large=isinstance(error, TooLarge))


def _read(count: int) -> bytes:
    data = sys.stdin.buffer.read(count)
    if len(data) < count:
        raise EOFError
    return data


def _exit_with(parent: int) -> None:
    """A closed pipe ends an idle process. This ends one that is stuck in a file."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def main() -> None:
    # These reach the whole process group, while the gateway still has requests to finish.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(_NICENESS)
    threading.Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()
    with suppress(EOFError, BrokenPipeError):
        while _read(len(HELLO)):
            os.write(sys.stdout.fileno(), HELLO)
            _do_one_job()
    os._exit(0)  # a normal exit would flush to a pipe that nobody reads, and complain


if __name__ == "__main__":
    main()
