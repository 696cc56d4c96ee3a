"""The decoder processes: started on first use, reused, and stopped when idle."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from earpiece.audio.fairness import Scheduler
from earpiece.audio.jobs import ChunkEnd, Done, Job, JobReply, Output
from earpiece.errors import Unavailable
from earpiece.processes.pipes import BLOCK_BYTES, ChildProcess, Failure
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
        # A decoder may have died while idle, or of a signal to the process group while starting.
        # That must fail no request, so a job that got no reply at all is tried on two new ones.
        for attempt in range(3):
            decoder = await self._start() if attempt or not self._idle else self._reuse()
            result = None
            try:
                result = await self._run_on(decoder, job, content, sink)
            finally:
                if result is None:
                    self._stop(decoder)
            if result is not None:
                loop = asyncio.get_running_loop()
                self._idle[decoder] = loop.call_later(IDLE_SECONDS, self._stop, decoder)
                if isinstance(result, Failure):
                    raise result.error()
                return result
        raise _failed(
            "died three times on this clip. The file may be damaged, or the machine out of "
            "memory; if the decoder cannot start, the gateway's log has the cause."
        )

    async def close(self) -> None:
        self._closed = True
        for decoder in list(self._running):
            self._stop(decoder)
        await asyncio.gather(*self._stopping)

    async def _run_on(
        self, decoder: Decoder, job: Job, content: AudioBytes, sink: Sink | None
    ) -> Done | Failure | None:
        """Returns None if the decoder died before its first reply."""
        starts, replied = range(0, content.size, BLOCK_BYTES), False
        blocks = (content.read(start, start + BLOCK_BYTES) for start in starts)
        try:
            async with asyncio.timeout(self._timeout):
                await decoder.send_stream(job, content.size, blocks)
                reply, payload = await decoder.receive()
            replied = True
            while not isinstance(reply, Done | Failure):
                if sink:
                    await sink(reply, payload)
                async with asyncio.timeout(self._timeout):
                    reply, payload = await decoder.receive()
            return reply
        except TimeoutError:
            log.warning("A decoder made no progress for %g s, and was killed", self._timeout)
            raise _failed(
                f"made no progress for {self._timeout:g} s. The file may be damaged; if the "
                "machine is only busy, raise `decode_timeout_seconds`."
            ) from None
        except ChildProcessError:
            log.warning("A decoder died")
            if replied:
                raise _failed(
                    "died on this clip. The file may be damaged, or the machine out of memory."
                ) from None
            return None

    def _reuse(self) -> Decoder:
        decoder, timer = self._idle.popitem()  # the latest, so that spare ones stay idle and end
        timer.cancel()
        return decoder

    async def _start(self) -> Decoder:
        if self._closed:
            raise _failed("has shut down.")
        env = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}
        try:
            decoder = await Decoder.start("earpiece.audio.worker", JobReply, env | _MALLOC)
        except OSError as error:
            raise _failed(f"did not start: {error.strerror}.") from None
        self._running.add(decoder)
        try:
            with suppress(ChildProcessError):  # `run` then starts another
                await asyncio.wait_for(decoder.receive(), _START_SECONDS)
        except TimeoutError:
            self._stop(decoder)
            raise _failed(f"did not start within {_START_SECONDS} s.") from None
        except BaseException:
            self._stop(decoder)
            raise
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
