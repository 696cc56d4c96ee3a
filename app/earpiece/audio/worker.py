"""A decoder process: `python -m earpiece.audio.worker`. It does one job after another."""

import time
from collections.abc import Iterator

import numpy as np

from earpiece.audio import errors
from earpiece.audio.decode import decode
from earpiece.audio.headers import RATE, WAV_HEADER_BYTES
from earpiece.audio.jobs import ChunkEnd, CutJob, Done, Job, JobReply, MeasureJob, Output
from earpiece.audio.measure import measure
from earpiece.audio.split import Samples, Splitter, cut_up
from earpiece.audio.track import TOLERANCE_SECONDS
from earpiece.errors import GatewayError
from earpiece.processes.pipes import BLOCK_BYTES, Failure, Parent, serve

_HEARTBEAT_SECONDS = 0.1


class _JobRunner:
    """Does one job, and sends its output to the gateway."""

    def __init__(self, parent: Parent[Job, JobReply]) -> None:
        self._parent, self._last_heartbeat = parent, time.monotonic()

    def run(self, job: Job, data: bytes) -> Done | Failure:
        try:
            if isinstance(job, MeasureJob):
                view = memoryview(data)
                return Done(measure(view, job.exact_up_to, job.max_seconds, self._heartbeat))
            self._cut(job, data)
        except GatewayError as error:
            return Failure.of(error)
        return Done()

    def _cut(self, job: CutJob, data: bytes) -> None:
        splitter = Splitter(job.limit, at_pauses=job.at_pauses) if job.limit else None
        for start, end, wav, silent, last in cut_up(self._decode(job, data), splitter):
            for at in range(0, len(wav), BLOCK_BYTES):
                self._parent.send(Output(), wav[at : at + BLOCK_BYTES])
            speech = not job.vad_model or (not silent and self._has_speech(wav, job.vad_model))
            offset = job.first_sample
            self._parent.send(ChunkEnd(offset + start, offset + end, silent, last, speech))

    def _has_speech(self, wav: memoryview, model: str) -> bool:
        from earpiece.audio.vad import has_speech  # needs the extra `vad`

        return has_speech(np.frombuffer(wav[WAV_HEADER_BYTES:], np.int16), model, self._heartbeat)

    def _decode(self, job: CutJob, data: bytes) -> Iterator[Samples]:
        count = 0
        for block in decode(data):
            count += len(block)
            if count > (job.max_seconds + TOLERANCE_SECONDS) * RATE:
                raise errors.too_long(job.max_seconds)
            self._heartbeat()
            if count > job.first_sample:
                yield block[-(count - job.first_sample) :]

    def _heartbeat(self) -> None:
        if time.monotonic() - self._last_heartbeat > _HEARTBEAT_SECONDS:
            self._parent.send(Output())
            self._last_heartbeat = time.monotonic()


def main(parent: Parent[Job, JobReply]) -> None:
    parent.send(Done())  # the start is over, so the time limit on progress can apply
    while True:
        parent.send(_JobRunner(parent).run(*parent.receive()))


if __name__ == "__main__":
    serve(main)
