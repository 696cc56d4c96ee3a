"""One turn's way to its text and its record, whatever transcribes it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from copy import copy
from typing import Protocol

from earpiece.audio.headers import read_wav, wav_header
from earpiece.errors import GatewayError, HungUp, Unavailable
from earpiece.proxy.audio.read import Clip
from earpiece.proxy.exchange import Exchange, FinalBody, Findings
from earpiece.proxy.pipeline import Pipeline
from earpiece.realtime.config import Config
from earpiece.realtime.protocol import Turn
from earpiece.wire.body import Json
from earpiece.wire.reply.refusals import is_refusal
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.request import Request
from earpiece.wire.request.content import AudioBytes
from earpiece.wire.request.shapes import AudioSource, Slot


class Transcriber(Protocol):
    """What writes a session's turns down. It gets them one at a time, in order."""

    def lead_seconds(self, config: Config) -> float:
        """Returns how much of an open turn must have arrived before `transcribe` is called."""

    async def transcribe(self, live: "LiveTurn") -> Json:
        """Takes all of the turn's audio, and returns what a transcription route would: `text`,
        and perhaps `usage`, `logprobs` and `finish_reason`. A `GatewayError` fails the turn."""


class Conditions:
    """Lets tasks wait for conditions, and wakes only those whose condition has come true."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], Callable[[], object]] = {}

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            future = asyncio.get_running_loop().create_future()
            self._waiting[future] = condition
            try:
                await future
            finally:
                del self._waiting[future]

    def check(self) -> None:
        for future, condition in self._waiting.items():
            if not future.done() and condition():
                future.set_result(None)


def as_wav(pcm: list[bytes], rate: int) -> bytes:
    return b"".join([wav_header(sum(map(len, pcm)), rate), *pcm])


class LiveTurn:
    """A turn that is being transcribed. Its record is made from `exchange`."""

    def __init__(
        self,
        turn: Turn,
        exchange: Exchange,
        conditions: Conditions,
        send: Callable[[list[Json]], Awaitable[None]],
    ) -> None:
        self.turn, self.exchange, self._conditions, self._send = turn, exchange, conditions, send
        exchange.options, exchange.recorded_as = copy(turn.config.options), "realtime"
        source = AudioSource("bytes")
        self._request = Request(turn.config.upload_fields(), source, slots=[Slot("audio", source)])
        self._transcript: Json = {"text": ""}
        self._deadline: asyncio.Timeout | None = None
        self.piece_start: float | None = None  # in seconds, if the turn is sent in pieces

    # What a transcriber calls.

    async def wait_for(self, seconds: float) -> None:
        """Returns once that much audio waits to be taken, or the turn has ended."""
        turn = self.turn
        await self._conditions.until(lambda: turn.waiting_seconds >= seconds or not turn.is_open)
        if turn.is_dropped:
            raise _dropped(turn)

    def take(self, size: int | None = None) -> bytes:
        """Returns the next bytes of mono 16-bit audio, or all that wait."""
        self.turn.keeps_audio = self.exchange.captured is not None
        piece = self.turn.take(size)
        self._conditions.check()  # the client may have been slowed
        return piece

    async def say(self, text: str) -> None:
        """Sends the next part of the text, with any space that goes before it."""
        if text and not self.turn.is_dropped:
            await self._send([self.turn.delta(text)])

    # What the session calls.

    async def answer(
        self, pipeline: Pipeline, transcriber: Transcriber, refusal: GatewayError | None
    ) -> None:
        """Records the turn, and then sends its last event. A `refusal` fails it unheard."""
        turn, exchange = self.turn, self.exchange

        async def transcribe() -> FinalBody:
            if refusal:
                raise refusal
            exchange.attempt.target = pipeline.router.route(exchange.model)[0]
            await self._transcribe(transcriber)
            return FinalBody(b"")

        exchange.note(Findings(turn.config.changes))
        outcome = await pipeline.run_live(exchange, self._request, turn.size, transcribe, self._end)
        attempt = exchange.attempt
        report = {
            "request_id": exchange.id,
            "changes": [*attempt.changes],
            "flags": [*attempt.flags],
        }
        if turn.is_dropped:
            return
        if error := outcome.error:
            failed = turn.failed(error, report | {"refused": is_refusal(error)})
            if self.piece_start is not None:
                lost = f"from {self.piece_start:.2f} s to its end at {turn.seconds:.2f} s"
                failed["error"]["message"] = f"The turn has no text {lost}: {error.message}"
            await self._send([failed])
        else:
            await self._send([turn.completed(self._transcript, report)])

    def stop_if_dropped(self) -> None:
        """Cancels only the transcriber's work, so that the record is still written."""
        if self.turn.is_dropped and self._deadline:
            self._deadline.reschedule(0)
            self._deadline = None

    async def _transcribe(self, transcriber: Transcriber) -> None:
        await self.wait_for(0)
        if self.turn.lacks_start or not self.turn.has_speech:
            self.exchange.note(Findings(["skipped:no_speech"]))
        if self.turn.has_speech:
            try:
                async with asyncio.timeout(None) as self._deadline:
                    self._transcript = await transcriber.transcribe(self)
            except TimeoutError:
                if not self.turn.is_dropped:
                    raise
                raise _dropped(self.turn) from None
            finally:
                self._deadline = None
        stats = ReplyStats()
        stats.add(self._transcript)
        self.exchange.note(Findings(stats=stats))

    async def _end(self) -> None:
        """Notes the turn's whole audio. If it failed early, the rest is still to come."""
        turn, exchange, (slot,) = self.turn, self.exchange, self._request.slots
        while turn.is_open or turn.pcm:
            await self._conditions.until(lambda: turn.pcm or not turn.is_open)
            self.take()
        assert turn.ended_at
        exchange.started = turn.ended_at
        exchange.arrived = time.time() - (time.monotonic() - turn.ended_at)
        exchange.audio_seconds, slot.digest = round(turn.seconds, 3), turn.digest.hexdigest()
        if exchange.captured:
            wav = AudioBytes.of(as_wav(turn.taken, turn.config.rate))
            if info := read_wav(wav.head, wav.size):
                exchange.captured = self._request, {slot: Clip(slot, wav, info, [])}


def _dropped(turn: Turn) -> GatewayError:
    if turn.is_cut_off:
        return Unavailable("The gateway shut down before the turn was answered.")
    return HungUp("The client hung up, or cleared the turn's audio.")
