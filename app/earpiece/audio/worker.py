"""A decoder process: `python -m earpiece.audio.worker`. It does one job after another."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from earpiece.audio import errors
from earpiece.audio.channels import packed_turns
from earpiece.audio.decode import decode
from earpiece.audio.headers import RATE, WAV_HEADER_BYTES
from earpiece.audio.jobs import ChunkEnd, CutJob, Done, Job, JobReply, MeasureJob, Output
from earpiece.audio.measure import measure
from earpiece.audio.perturbation import perturbed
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
            (self._split if job.edit.split else self._cut)(job, data)
        except GatewayError as error:
            return Failure.of(error)
        return Done()

    def _cut(self, job: CutJob, data: bytes) -> None:
        splitter = Splitter(job.limit, at_pauses=job.at_pauses) if job.limit else None
        blocks = _after(job.first_sample, self._heard(job, data, job.edit.channel))
        for start, end, wav, silent, last in cut_up(blocks, splitter):
            self._send(wav)
            speech = not job.vad_model or (not silent and self._has_speech(wav, job.vad_model))
            offset = job.first_sample
            self._parent.send(ChunkEnd(offset + start, offset + end, silent, last, speech))

    def _split(self, job: CutJob, data: bytes) -> None:
        assert job.limit
        read, pack = partial(self._heard, job, data), None
        packs = packed_turns(read, job.edit.split, job.limit, job.vad_model, self._heartbeat)
        for pack, wav in islice(packs, job.first_chunk, None):
            self._send(memoryview(wav))
            start, end = round(pack.turns[0].start * RATE), round(pack.turns[-1].end * RATE)
            self._parent.send(ChunkEnd(start, end, False, pack.next_start is None, True, pack))
        if pack is None:  # nobody speaks
            self._parent.send(ChunkEnd(0, 0, silent=False, last=True, speech=False))

    def _send(self, wav: memoryview) -> None:
        for at in range(0, len(wav), BLOCK_BYTES):
            self._parent.send(Output(), wav[at : at + BLOCK_BYTES])

    def _has_speech(self, wav: memoryview, model: str) -> bool:
        from earpiece.audio.vad import has_speech  # needs the extra `vad`

        return has_speech(np.frombuffer(wav[WAV_HEADER_BYTES:], np.int16), model, self._heartbeat)

    def _heard(self, job: CutJob, data: bytes, channel: int | None) -> Iterator[Samples]:
        return perturbed(partial(self._decode, job, data, channel), job.edit)

    def _decode(self, job: CutJob, data: bytes, channel: int | None) -> Iterator[Samples]:
        count = 0
        for block in decode(data, channel):
            count += len(block)
            if count > (job.max_seconds + TOLERANCE_SECONDS) * RATE:
                raise errors.too_long(job.max_seconds)
            self._heartbeat()
            yield block

    def _heartbeat(self) -> None:
        if time.monotonic() - self._last_heartbeat > _HEARTBEAT_SECONDS:
            self._parent.send(Output())
            self._last_heartbeat = time.monotonic()


def _after(skipped: int, blocks: Iterator[Samples]) -> Iterator[Samples]:
    for block in blocks:
        if len(block) > skipped:
            yield block[skipped:]
        skipped = max(0, skipped - len(block))


def main(parent: Parent[Job, JobReply]) -> None:
    parent.send(Done())  # the start is over, so the time limit on progress can apply
    while True:
        parent.send(_JobRunner(parent).run(*parent.receive()))


if __name__ == "__main__":
    serve(main)
