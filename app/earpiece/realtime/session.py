"""One live session. A task reads the client's events, and another answers its turns in order."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from earpiece.audio.decoders.vad_model import has_vad
from earpiece.errors import BadReply, BadRequest, GatewayError, NotFound, OutOfMemory, SlowSender
from earpiece.proxy.budget import Lease
from earpiece.proxy.exchange import Exchange, Identity
from earpiece.proxy.pipeline import Pipeline
from earpiece.proxy.routing import Target
from earpiece.realtime import protocol
from earpiece.realtime.answering import Conditions, LiveTurn, Transcriber
from earpiece.realtime.clips import ClipTranscriber
from earpiece.realtime.config import Config, new_id
from earpiece.realtime.detection import SileroBatches, load_vad_model
from earpiece.realtime.native import VllmTranscriber, fitted
from earpiece.realtime.protocol import ClientEvent, InputBuffer, Turn, error_event, event
from earpiece.realtime.relay import Relay
from earpiece.routes.transcription import TRANSCRIPTIONS
from earpiece.settings import Settings
from earpiece.wire.body import Json, dumps

log = logging.getLogger(__name__)

_MAX_WAITING_TURNS = 256
_OF_THE_HANDSHAKE = ("x-request-id", "openai-beta")  # these headers say nothing of a turn
_SLICE_BYTES = 1 << 15  # a large append is taken in slices, so that other sessions are not held up
_STEP_BYTES = 1 << 16  # memory is asked for in such steps, and a large message must arrive in them
# WebSocket close codes.
_NORMAL, _REFUSED, _FAILED, _RESTARTING, _OVERLOADED = 1000, 1008, 1011, 1012, 1013


class Socket(Protocol):
    """A client's WebSocket. Once the client has left, these do nothing."""

    async def receive(self) -> str | bytes | None:
        """Returns None if the client has left."""

    async def send(self, text: str) -> None: ...

    async def close(self, code: int, reason: str) -> None: ...


class _Ending(NamedTuple):
    code: int
    reason: str
    error: GatewayError | None = None


class Session:
    """Call `start`, which may refuse the settings, and then `run`."""

    def __init__(
        self,
        settings: Settings,
        pipeline: Pipeline,
        silero: SileroBatches,
        socket: Socket,
        identify: Callable[[], Identity],
        headers: Mapping[str, str],
        config: Config,
    ) -> None:
        """`identify` checks the client's key, which a reload may take away."""
        self._settings, self._pipeline, self._socket = settings, pipeline, socket
        self._silero = silero
        self._identify, self._who = identify, identify()
        self._headers = {k: v for k, v in headers.items() if k not in _OF_THE_HANDSHAKE}
        self._id = new_id("sess")
        self._buffer = InputBuffer(config, settings.max_audio_seconds, settings.max_body_mb * 2**20)
        self._clips = ClipTranscriber(pipeline, settings.session_buffer_seconds / 2)
        self._relay: Relay | None = None  # once it is set, it has the audio, and finds the turns
        self._lead_seconds = math.inf  # of an open turn, before its transcription begins
        self._has_vad_model = False
        # One lease holds all of the session's memory. With several, it could wait for itself.
        self._lease = Lease(pipeline.budget)
        self._charged = self._message_bytes = self._arriving_bytes = 0
        self._active_at = time.monotonic()
        self._conditions = Conditions()
        self._handling, self._sending = asyncio.Lock(), asyncio.Lock()
        self._reader: asyncio.Task[None] | None = None
        self._answering: LiveTurn | None = None
        self._ending: asyncio.Future[_Ending] = asyncio.get_running_loop().create_future()
        self._takes_events = True

    async def start(self) -> None:
        await self._configure(self._buffer.config)

    async def run(self) -> None:
        """Returns when the session is over, and each of its turns has been recorded."""
        await self._send([self._session_event("created")])
        self._reader = asyncio.create_task(self._read_events())
        answering = asyncio.create_task(self._answer_turns())
        answering.add_done_callback(self._end_if_failed)
        self._reader.add_done_callback(self._end_if_failed)
        try:
            ending = await self._wait_for_ending()
            async with self._handling:
                if self._relay:
                    await self._relay.finish()
                self._takes_events = False
                await self._send(self._buffer.finish())
            await asyncio.wait([answering])
            await self._send([error_event(ending.error)] if ending.error else [])
            await self._socket.close(ending.code, ending.reason)
        except asyncio.CancelledError:
            for turn in self._buffer.turns:
                turn.is_cut_off = not turn.is_dropped
            raise
        finally:
            self.hang_up()
            try:
                await asyncio.wait([answering])
            finally:
                self._lease.release()
                if self._relay:
                    await self._relay.close()

    # What the connection calls.

    def shut_down(self) -> None:
        """Ends the session once the turns in hand are answered."""
        self._end(_Ending(_RESTARTING, "The gateway is shutting down. Connect again."))

    def hang_up(self) -> None:
        self._end(_Ending(_NORMAL, ""))
        self._takes_events = False
        if self._relay:
            self._relay.abandon()
        self._buffer.abandon()
        self._note_change()
        if self._reader:
            self._reader.cancel()

    def count_arriving(self, size: int) -> asyncio.Future[None] | None:
        """Takes memory for part of a message. Returns a future if reading must wait for that."""
        if not self._takes_events:
            return None
        if (self._arriving_bytes + size) // _STEP_BYTES > self._arriving_bytes // _STEP_BYTES:
            self._active_at = time.monotonic()
        self._arriving_bytes += size
        if granted := self._ask_for_memory():
            granted.add_done_callback(self._end_if_failed)
        return granted

    # The client's events.

    async def _read_events(self) -> None:
        """It reads on while the session ends, to notice if the client leaves."""
        while (message := await self._socket.receive()) is not None:
            async with self._handling:
                if self._takes_events:
                    # A message is held as it came, and once more decoded.
                    self._arriving_bytes, self._message_bytes = 0, 2 * len(message)
                    await self._handle(message)
                    self._active_at, self._message_bytes = time.monotonic(), 0
                    self._give_back_memory()
            del message
        self.hang_up()

    async def _handle(self, message: str | bytes) -> None:
        cause = None
        try:
            await self._wait_for_room()
            asked = ClientEvent.parse(message)
            cause = asked.event_id
            if asked.type == protocol.APPEND:
                await self._append(asked.audio_bytes())
            elif self._relay and asked.type in (protocol.COMMIT, protocol.CLEAR):
                await self._relay.ask(asked.type, cause)
            elif asked.type == protocol.COMMIT:
                await self._send(self._buffer.commit())
            elif asked.type == protocol.CLEAR:
                await self._send(self._buffer.clear())
            elif asked.type == protocol.UPDATE:
                await self._update(asked.settings(self._settings.max_json_depth))
            else:
                raise asked.unknown()
        except OutOfMemory:  # audio has been lost, so the session cannot go on
            self._takes_events = False
            raise
        except GatewayError as error:
            await self._send([error_event(error, cause)])

    async def _append(self, audio: bytes) -> None:
        buffer = self._buffer
        for start in range(0, len(audio), _SLICE_BYTES):
            if start:
                await asyncio.sleep(0)
                await self._wait_for_room()
            if (self._relay or self._answering) and self._check_key():
                return  # this audio might go straight on to the model
            if self._relay:
                await self._relay.append(audio[start : start + _SLICE_BYTES])
                continue
            pcm = buffer.decode(audio[start : start + _SLICE_BYTES])
            if buffer.finder and self._has_vad_model:
                edges = await self._silero.feed(buffer.finder, pcm)
            else:
                edges = buffer.finder.feed(pcm) if buffer.finder else []
            await self._send(buffer.append(pcm, edges))

    async def _update(self, update: Json) -> None:
        config = self._buffer.config.updated(update, self._settings.max_label_length)
        await self._send([*await self._configure(config), self._session_event("updated")])

    async def _configure(self, config: Config) -> list[Json]:
        options, lead_seconds = config.options, self._settings.session_buffer_seconds / 2
        target = None
        try:
            target = self._pipeline.router.route(config.model)[0]
            strict, vad = target.settings.strict, target.settings.vad
            config = fitted(config, target) if target.settings.realtime == "native" else config
            lead_seconds = self._transcriber_for(config).lead_seconds(config)
        except NotFound:
            if config.model:
                raise
            strict, vad = self._settings.strict, self._settings.vad  # a model may be named later
        if (strict if options.strict is None else options.strict) and config.dropped:
            raise BadRequest(
                f"The gateway does not act on '{config.dropped[0]}', and `strict` is on. Leave it "
                "out, or turn `strict` off.",
                param=config.dropped[0],
                code="unsupported_parameter",
            )
        if target and (config.is_relayed or self._relay):
            await self._configure_relay(config, target)
            return []
        if self._relay:
            raise BadRequest("A relayed session cannot lose its model.", param="session")
        vad, vad_model = vad if options.vad is None else options.vad, None
        if config.detection and (has_vad() if vad is None else vad):
            vad_model = await load_vad_model(self._settings.vad_model)
        self._lease.owner = (self._who.key or "", options.run)
        self._lead_seconds, self._has_vad_model = lead_seconds, vad_model is not None
        return self._buffer.configure(config, vad_model)

    async def _configure_relay(self, config: Config, target: Target) -> None:
        self._lease.owner = (self._who.key or "", config.options.run)
        if self._relay:
            await self._relay.update(config, target)
            self._buffer.config = config
            return
        caller = Exchange(TRANSCRIPTIONS, self._headers, self._who, self._lease).attempt.caller
        self._relay = await Relay.open(config, target, caller, self._buffer, self._send)
        self._relay.reading.add_done_callback(self._end_if_failed)
        await self._append(self._buffer.hand_over(config))

    def _session_event(self, verb: str) -> Json:
        config = self._buffer.config
        session = self._relay.session if self._relay else config.describe(self._id)
        return event(f"session.{verb}", session=session, earpiece={"changes": config.changes})

    async def _send(self, events: list[Json]) -> None:
        """Every step on the buffer ends here. Its events leave before those that it leads to."""
        self._note_change()
        if events:
            async with self._sending:
                for one in events:
                    await self._socket.send(dumps(one).decode())

    def _note_change(self) -> None:
        self._conditions.check()
        if self._answering:
            self._answering.stop_if_dropped()

    # The turns.

    def _transcriber_for(self, config: Config) -> Transcriber:
        if config.is_relayed and self._relay:
            return self._relay
        return VllmTranscriber() if config.dialect else self._clips

    async def _answer_turns(self) -> None:
        turns = self._buffer.turns
        while True:
            await self._conditions.until(
                lambda: self._is_ready(turns[0]) if turns else not self._takes_events
            )
            if not turns:
                return
            turn = turns[0]
            turn.is_begun = True
            refusal, transcriber = self._check_key(), self._transcriber_for(turn.config)
            if transcriber is self._relay:  # the upstream heard this turn while the key was valid
                refusal = None
            exchange = Exchange(TRANSCRIPTIONS, self._headers, self._who, self._lease)
            self._answering = LiveTurn(turn, exchange, self._conditions, self._send)
            await self._answering.answer(self._pipeline, transcriber, refusal)
            turns.popleft()
            del turn, exchange, refusal
            self._answering, self._active_at = None, time.monotonic()
            self._lease.shrink(self._lease.held - self._charged)  # what the pipeline took
            self._give_back_memory()
            self._conditions.check()

    def _is_ready(self, turn: Turn) -> bool:
        return not turn.is_open or turn.waiting_seconds > self._lead_seconds

    # The limits.

    def _check_key(self) -> GatewayError | None:
        """If the key has been revoked, ends the session and returns the error."""
        try:
            self._who = self._identify()
        except GatewayError as error:
            self._end(_Ending(_REFUSED, "The key is not valid any more.", error))
            return error
        return None

    async def _wait_for_room(self) -> None:
        """Meanwhile the socket is not read, so TCP slows the client."""
        await self._conditions.until(self._has_room)
        if granted := self._ask_for_memory():
            await granted

    def _has_room(self) -> bool:
        turns = self._buffer.turns
        seconds = sum(turn.waiting_seconds for turn in turns)
        return seconds < self._settings.session_buffer_seconds and len(turns) < _MAX_WAITING_TURNS

    def _needed_bytes(self) -> int:
        relayed = self._relay.held if self._relay else 0
        return self._buffer.held + relayed + self._message_bytes + self._arriving_bytes

    def _ask_for_memory(self) -> asyncio.Future[None] | None:
        if (more := self._needed_bytes() - self._charged) <= 0:
            return None
        self._charged += more + _STEP_BYTES
        return self._lease.ask(more + _STEP_BYTES)

    def _give_back_memory(self) -> None:
        if (spare := self._charged - self._needed_bytes()) > 4 * _STEP_BYTES:
            self._charged -= spare
            self._lease.shrink(spare)

    async def _wait_for_ending(self) -> _Ending:
        settings = self._settings
        while not self._ending.done():
            await asyncio.wait([self._ending], timeout=min(1, settings.session_idle_seconds / 4))
            turns = self._buffer.turns
            if self._handling.locked() or self._lease.waits or (turns and not turns[0].is_open):
                self._active_at = time.monotonic()  # it is the client that waits for us
            name = "session_idle_seconds"
            if self._arriving_bytes > _STEP_BYTES:
                name = "body_timeout_seconds"
            if time.monotonic() - self._active_at > (seconds := getattr(settings, name)):
                message = f"No event has come for {seconds:g} s. Connect again, or raise {name}."
                self._end(_Ending(_NORMAL, message, SlowSender(message, code="session_idle")))
        return self._ending.result()

    def _end(self, ending: _Ending) -> None:
        if not self._ending.done():
            self._ending.set_result(ending)

    def _end_if_failed(self, work: asyncio.Future[None]) -> None:
        fault = None if work.cancelled() else work.exception()
        if isinstance(fault, OutOfMemory):
            self._end(_Ending(_OVERLOADED, "The gateway is out of memory.", fault))
        elif isinstance(fault, BadReply):  # from a relay
            self._end(_Ending(_FAILED, "The upstream's session has ended. Connect again.", fault))
        elif fault:
            log.error("Session %s failed.", self._id, exc_info=fault)
            message = f"The gateway failed. Its log has the cause, under {self._id}."
            self._end(_Ending(_FAILED, message, GatewayError(message)))
