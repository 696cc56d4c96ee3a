"""The decoder processes: started on first use, reused, and stopped when idle."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from earpiece.audio.decoders.ranges import read_range
from earpiece.audio.decoders.scheduler import Scheduler
from earpiece.audio.messages import ChunkEnd, Done, Job, JobReply, Output, Ping
from earpiece.errors import Unavailable
from earpiece.processes.child import ChildProcess
from earpiece.processes.messages import BLOCK_BYTES, Failure
from earpiece.settings import Settings
from earpiece.wire.request.content import AudioBytes

log = logging.getLogger(__name__)

IDLE_SECONDS = 30.0
_START_SECONDS = 60
# A process that reads strangers' files gets no variable that could hold a key.
_VARIABLES = ("PATH", "PYTHON", "HOME", "LD_", "DYLD_", "SYSTEMROOT", "APPDATA")
# By default, glibc learns to keep freed blocks of up to 32 MiB, and a decoder never shrinks.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(1 << 22), "MALLOC_TRIM_THRESHOLD_": str(1 << 23)}

Decoder = ChildProcess[Job, JobReply]
Sink = Callable[[Output | ChunkEnd, bytes], Awaitable[None]]


class DecoderPool:
    """The decoder processes. One that is silent for `decode_timeout_seconds` is killed."""

    def __init__(self, settings: Settings) -> None:
        self.scheduler = Scheduler(settings.decode_workers, settings.max_waiting)
        self._timeout = settings.decode_timeout_seconds
        self._running: set[Decoder] = set()
        self._idle: dict[Decoder, asyncio.TimerHandle] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._closed = False

    async def run(self, job: Job, content: AudioBytes, sink: Sink | None = None) -> Done:
        """Runs a job that holds one of the scheduler's slots, and gives its output to `sink`."""
        decoder = await self._take()
        try:
            result = await self._run_on(decoder, job, content, sink)
        except BaseException:
            self._stop(decoder)
            raise
        loop = asyncio.get_running_loop()
        self._idle[decoder] = loop.call_later(IDLE_SECONDS, self._stop, decoder)
        if isinstance(result, Failure):
            raise result.error()
        return result

    async def close(self) -> None:
        self._closed = True
        for decoder in list(self._running):
            self._stop(decoder)
        await asyncio.gather(*self._stopping)

    async def _run_on(
        self, decoder: Decoder, job: Job, content: AudioBytes, sink: Sink | None
    ) -> Done | Failure:
        starts = range(0, content.size, BLOCK_BYTES)
        blocks = (read_range(content, start, start + BLOCK_BYTES) for start in starts)
        try:
            async with asyncio.timeout(self._timeout):
                await decoder.send_stream(job, content.size, blocks)
            while True:
                async with asyncio.timeout(self._timeout):
                    reply, payload = await decoder.receive()
                if isinstance(reply, Done | Failure):
                    return reply
                if sink:
                    await sink(reply, payload)
        except TimeoutError:
            log.warning("A decoder made no progress for %g s, and was killed", self._timeout)
            raise _failed(
                f"made no progress for {self._timeout:g} s. The file may be damaged; if the "
                "machine is only busy, raise `decode_timeout_seconds`."
            ) from None
        except ChildProcessError:
            log.warning("A decoder died")
            raise _failed(
                "died on this clip. The file may be damaged, or the machine out of memory."
            ) from None

    async def _take(self) -> Decoder:
        """Returns a decoder that has just answered, so that an earlier death fails no request."""
        # Start twice: a signal to the process group kills a decoder that is still starting up.
        for _ in range(len(self._idle) + 2):
            if self._idle:
                (decoder, timer), seconds = self._idle.popitem(), self._timeout
                timer.cancel()
            else:
                decoder, seconds = await self._start(), _START_SECONDS
            with suppress(TimeoutError, ChildProcessError):
                try:
                    async with asyncio.timeout(seconds):
                        await decoder.send(Ping())
                        await decoder.receive()
                    return decoder
                except BaseException:
                    self._stop(decoder)
                    raise
        raise _failed("did not start. The gateway's log has the cause.")

    async def _start(self) -> Decoder:
        if self._closed:
            raise _failed("has shut down.")
        env = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}
        try:
            decoder = await Decoder.start("earpiece.audio.worker", JobReply, env | _MALLOC)
        except OSError as error:
            raise _failed(f"did not start: {error.strerror}.") from None
        self._running.add(decoder)
        return decoder

    def _stop(self, decoder: Decoder) -> None:
        if timer := self._idle.pop(decoder, None):
            timer.cancel()
        if decoder in self._running:
            self._running.remove(decoder)
            task = asyncio.create_task(decoder.stop())
            self._stopping.add(task)
            task.add_done_callback(self._stopping.discard)


def _failed(what: str) -> Unavailable:
    return Unavailable(f"The audio decoder {what}", code="decoder_failed")
