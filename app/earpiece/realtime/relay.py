"""`realtime: native` with OpenAI's dialect: events pass both ways, and the upstream finds turns.

The relay follows the upstream's buffer, so that each of its items is recorded with its own audio.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy
from typing import NamedTuple

import pybase64

from earpiece.errors import BadReply, BadRequest, GatewayError, UpstreamError
from earpiece.proxy.routing import Target
from earpiece.realtime.answering import Conditions, LiveTurn
from earpiece.realtime.config import Config, new_id
from earpiece.realtime.native import note_transcript
from earpiece.realtime.protocol import APPEND, CLEAR, COMMIT, UPDATE, InputBuffer, Turn, error_event
from earpiece.upstream.session import Socket
from earpiece.upstream.upstream import Caller
from earpiece.wire.body import Json, as_dict, text_of
from earpiece.wire.reply.errors import raise_if_error, scrub

_UNHEARD_SECONDS = 30  # after which audio that the upstream has put in no turn is forgotten
_MAX_UNANSWERED = 256  # commits, at which the client is slowed
_MAX_ITEMS = 1024
_LAST_COMMIT_SECONDS = 5
_NESTED = ("audio", "input", "transcription")  # the settings that an update merges
_EMPTY_COMMIT = "input_audio_buffer_commit_empty"

_Send = Callable[[list[Json]], Awaitable[None]]


class _Item(Turn):
    """A turn that the upstream has named."""

    def __init__(self, config: Config, item_id: str) -> None:
        super().__init__(config)
        self.id, self.is_begun = item_id, True
        self.start_ms: float | None = None  # both on the upstream's clock, if it found the turn
        self.end_ms: float | None = None
        self.result: Json | GatewayError | None = None

    def completed(self, transcript: Json, report: Json) -> Json:
        ours = super().completed(transcript, report)
        theirs = {name: value for name, value in as_dict(self.result).items() if value is not None}
        return ours | theirs | {"earpiece": report}


class _Asked(NamedTuple):
    """A commit or a clear that the upstream has yet to answer."""

    type: str
    event_id: str
    cause: str | None  # the client's own `event_id`
    is_ours: bool
    position_ms: float
    time: float


class Relay:
    """One session's socket to the upstream, and the transcriber of the turns that come from it."""

    def __init__(
        self, target: Target, caller: Caller, socket: Socket, buffer: InputBuffer, send: _Send
    ) -> None:
        self._upstream, self._caller, self._socket = target.upstream, caller, socket
        self._buffer, self._send, self._conditions = buffer, send, Conditions()
        self.session: Json = {}  # as the upstream last described it
        self._settings: Json = {}  # as it last accepted them
        self._update_id: str | None = None  # of the update that it has yet to answer
        self._refusal: GatewayError | None = None  # of that update
        self._lost: GatewayError | None = None
        self._items: dict[str, _Item] = {}
        self._ended: deque[str] = deque(maxlen=_MAX_ITEMS)
        self._asked: deque[_Asked] = deque()
        self._pcm, self._start_ms = bytearray(), 0.0  # the audio that is in no turn yet
        self._mark = time.monotonic(), 0.0  # a recent moment, and the position then
        self.reading = asyncio.create_task(self._read())

    @property
    def held(self) -> int:
        return len(self._pcm)

    @classmethod
    async def open(
        cls, config: Config, target: Target, caller: Caller, buffer: InputBuffer, send: _Send
    ) -> "Relay":
        """Returns a relay whose upstream has taken the settings."""
        socket = await target.upstream.open_socket(caller, {"intent": "transcription"})
        relay = cls(target, caller, socket, buffer, send)
        try:
            await relay.update(config, target)
        except BaseException:
            await relay.close()
            raise
        return relay

    # The client's events.

    async def update(self, config: Config, target: Target) -> None:
        """Returns once the upstream has taken the settings, or raises its refusal."""
        if not config.is_relayed or target.upstream.name != self._upstream.name:
            raise BadRequest(
                f"This session is relayed to upstream '{self._upstream.name}', and cannot move. "
                f"Open a new one for '{target.label}'.",
                param="session.audio.input.transcription.model",
            )
        settings: Json = {**deepcopy(config.given), "type": "transcription"}
        settings["audio"]["input"]["transcription"]["model"] = target.name
        self._update_id, self._refusal = new_id("event"), None
        session = _with_removals(self._settings, settings)
        await self._socket.send({"type": UPDATE, "event_id": self._update_id, "session": session})
        await self._wait_for(lambda: self._update_id is None)
        if self._refusal:
            raise self._refusal
        if config.rate != self._buffer.config.rate:
            self._remove(self._position_ms)
        self._settings = settings
        as_dict(self._input.get("transcription"))["model"] = target.label

    async def append(self, audio: bytes) -> None:
        self._pcm += self._buffer.decode(audio)
        await self._forward({"type": APPEND, "audio": pybase64.b64encode_as_string(audio)})
        if time.monotonic() - self._mark[0] > _UNHEARD_SECONDS:
            if self._finds_turns and not self._open_items():
                self._remove(self._mark[1])
            self._mark = time.monotonic(), self._position_ms
        if self._buffer.is_too_long(len(self._pcm)) and not self._asked:
            await self.ask(COMMIT, None, is_ours=True)

    async def ask(self, kind: str, cause: str | None, *, is_ours: bool = False) -> None:
        """Passes a commit or a clear on."""
        await self._wait_for(lambda: len(self._asked) < _MAX_UNANSWERED)
        event_id = cause or new_id("event")
        self._asked.append(
            _Asked(kind, event_id, cause, is_ours, self._position_ms, time.monotonic())
        )
        await self._forward({"type": kind, "event_id": event_id})

    async def finish(self) -> None:
        """No more audio will come, so a turn that has begun is committed."""
        with suppress(GatewayError, TimeoutError):
            async with asyncio.timeout(_LAST_COMMIT_SECONDS):
                if self._open_items() if self._finds_turns else self._pcm:
                    await self.ask(COMMIT, None, is_ours=True)
                await self._wait_for(lambda: not self._asked)
        self._drop_until(self._position_ms)

    def abandon(self) -> None:
        """The client has left."""
        self.reading.cancel()
        self._lose(BadReply("The session has ended."))

    async def close(self) -> None:
        if not self.reading.cancel() and not self.reading.cancelled():
            self.reading.exception()  # it has been reported
        await self._socket.aclose()

    # As a transcriber.

    def lead_seconds(self, config: Config) -> float:
        return 0

    async def transcribe(self, live: LiveTurn) -> Json:
        item = live.turn
        assert isinstance(item, _Item)
        caller = live.exchange.attempt.caller
        caller.tries = 1
        await self._wait_for(lambda: item.result)
        if isinstance(item.result, GatewayError):
            raise item.result
        transcript = as_dict(item.result) | {"text": text_of(as_dict(item.result)["transcript"])}
        redactor = self._socket.redactor
        caller.redacted = bool(redactor and redactor.has_found) and "[key]" in transcript["text"]
        note_transcript(live, transcript["text"])
        return transcript

    # The upstream's events.

    async def _read(self) -> None:
        try:
            while True:
                event = self._follow(await self._socket.receive())
                await self._send([event] if event else [])
                self._conditions.check()
        except GatewayError as error:
            self._lose(error)
            raise

    def _follow(self, event: Json) -> Json | None:
        """Returns what the client gets at once. A turn's last event waits for its record."""
        kind, item_id = event["type"], event.get("item_id")
        if kind == "error":
            return self._follow_error(event)
        if kind in ("session.created", "session.updated"):
            self.session = as_dict(event.get("session"))
            self.session.pop("client_secret", None)
            if kind == "session.updated":
                self._update_id = None
            return None
        if kind == "input_audio_buffer.cleared":
            cleared = self._answered(lambda asked: asked.type == CLEAR)
            self._drop_until(cleared.position_ms if cleared else self._position_ms)
        if not isinstance(item_id, str):
            return event
        return None if item_id in self._ended else self._follow_item(event, self._item(item_id))

    def _follow_item(self, event: Json, item: _Item) -> Json | None:
        step = event["type"].rpartition(".")[2]
        if step == "speech_started":
            item.start_ms = _milliseconds(event.get("audio_start_ms"))
        elif step == "speech_stopped":
            item.end_ms = _milliseconds(event.get("audio_end_ms"))
        elif step in ("committed", "completed", "failed") and item.is_open:
            self._commit(item)
        if step not in ("completed", "failed"):
            return event
        item.result = self._error_in(event) if step == "failed" else event
        if step == "completed" and not isinstance(event.get("transcript"), str):
            item.result = BadReply(f"Upstream '{self._upstream.name}' gave no 'transcript'.")
        self._ended.append(self._items.pop(item.id).id)
        return None

    def _follow_error(self, event: Json) -> Json | None:
        error, cause = self._error_in(event), as_dict(event.get("error")).get("event_id")
        if asked := self._answered(
            lambda asked: asked.event_id == cause or (not cause and error.code == _EMPTY_COMMIT)
        ):
            return None if asked.is_ours else error_event(error, asked.cause)
        if self._update_id and cause in (self._update_id, None):
            self._update_id, self._refusal = None, error
            return None
        return error_event(error, cause if isinstance(cause, str) else None)

    def _error_in(self, event: Json) -> GatewayError:
        try:
            raise_if_error(event)
        except GatewayError as error:
            scrub(error, [*self._upstream.address.private_texts, self._caller.client_key or ""])
            return error
        return UpstreamError(f"Upstream '{self._upstream.name}' failed, and gave no cause.")

    def _item(self, item_id: str) -> _Item:
        if item_id not in self._items:
            if len(self._items) >= _MAX_ITEMS:
                name = self._upstream.name
                raise BadReply(f"Upstream '{name}' has left {_MAX_ITEMS} turns without their text.")
            self._items[item_id] = _Item(self._buffer.config, item_id)
        return self._items[item_id]

    def _commit(self, item: _Item) -> None:
        """The turn ends where the upstream heard it stop, or else where the client committed."""
        end_ms = self._position_ms if item.end_ms is None else item.end_ms
        asked = self._answered(lambda one: one.type == COMMIT and one.position_ms < end_ms + 1)
        if asked and item.end_ms is None:
            end_ms, item.ended_at = asked.position_ms, asked.time
        self._hand_on(item, end_ms)

    def _hand_on(self, item: _Item, end_ms: float) -> None:
        """Gives the turn its audio, and leaves it to the session to record."""
        self._remove(item.start_ms or 0)
        item.config, item.pcm = self._buffer.config, self._remove(end_ms)
        item.size = len(item.pcm)
        item.end()
        self._buffer.turns.append(item)

    def _drop_until(self, end_ms: float) -> None:
        for item in self._open_items():
            item.is_dropped = True
            self._hand_on(self._items.pop(item.id), end_ms)
        self._remove(end_ms)

    def _lose(self, error: GatewayError) -> None:
        self._lost = self._lost or error
        for item in self._open_items():
            self._hand_on(item, self._position_ms)
        self._conditions.check()

    def _open_items(self) -> list[_Item]:
        return [item for item in self._items.values() if item.is_open]

    def _answered(self, fits: Callable[[_Asked], bool]) -> _Asked | None:
        if found := next(filter(fits, self._asked), None):
            self._asked.remove(found)
        return found

    async def _forward(self, event: Json) -> None:
        """A send that fails ends the session, through `reading`."""
        try:
            await self._socket.send(event)
        except GatewayError:
            await self._socket.aclose()

    async def _wait_for(self, condition: Callable[[], object]) -> None:
        try:
            async with asyncio.timeout(self._upstream.settings.timeout_seconds):
                await self._conditions.until(lambda: condition() or self._lost)
        except TimeoutError:
            raise self._upstream.address.timed_out() from None
        if self._lost and not condition():
            raise BadReply(self._lost.message, code=str(self._lost.code))

    @property
    def _input(self) -> Json:
        return as_dict(as_dict(self.session.get("audio")).get("input"))

    @property
    def _finds_turns(self) -> bool:
        return bool(self._input.get("turn_detection"))

    @property
    def _position_ms(self) -> float:
        return self._start_ms + 500 * len(self._pcm) / self._buffer.config.rate

    def _remove(self, until_ms: float) -> bytearray:
        rate = self._buffer.config.rate
        removed = self._pcm[: 2 * max(0, round((until_ms - self._start_ms) * rate / 1000))]
        del self._pcm[: len(removed)]
        self._start_ms += 500 * len(removed) / rate
        return removed


def _milliseconds(value: object) -> float | None:
    return value if isinstance(value, int | float) else None


def _with_removals(old: Json, new: Json) -> Json:
    """An update leaves a field that it omits as it is, so one that has gone is sent as null."""
    return dict.fromkeys(old) | {
        name: _with_removals(as_dict(old.get(name)), value) if name in _NESTED else value
        for name, value in new.items()
    }
