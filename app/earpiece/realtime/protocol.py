"""OpenAI's events, and the audio buffer that they act on. No I/O: each step returns its events."""

import time
from collections import deque
from typing import Any

import msgspec
import xxhash

from earpiece.audio import turns as found
from earpiece.audio.analysis import is_silent
from earpiece.audio.headers import WAV_HEADER_BYTES
from earpiece.audio.raw import wrap_raw
from earpiece.errors import BadRequest, GatewayError, TooLarge
from earpiece.realtime.config import MAX_SESSION_BYTES, Config, new_id
from earpiece.wire.body import Json, as_dict, dicts, parse_body
from earpiece.wire.request.shapes import RawFormat

APPEND, COMMIT, CLEAR = (f"input_audio_buffer.{verb}" for verb in ("append", "commit", "clear"))
UPDATE = "session.update"

_TRANSCRIPTION = "conversation.item.input_audio_transcription"
_G711 = {
    "audio/pcmu": RawFormat("g711_ulaw", 8000, 1),
    "audio/pcma": RawFormat("g711_alaw", 8000, 1),
}
_FRAME_MS = round(1000 * found.FRAME_SECONDS)
_SHORTEST_COMMIT_MS = 100
_UNHEARD_SECONDS = 30  # kept for a commit, in case the detector has missed speech in them
_TOKEN_COUNTS = ("input_tokens", "output_tokens", "total_tokens")


class ClientEvent(msgspec.Struct):
    """Its larger fields stay unparsed until they are needed."""

    type: str = ""
    event_id: str | None = None
    audio: msgspec.Raw = msgspec.Raw(b"null")
    session: msgspec.Raw = msgspec.Raw(b"null")

    @staticmethod
    def parse(message: str | bytes) -> "ClientEvent":
        try:
            return _decode_event(message)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise BadRequest(
                f"The message is not an event ({error}). Send a JSON object with a 'type', and "
                f"audio as base64 in {APPEND}.",
                code="invalid_json",
            ) from None

    def audio_bytes(self) -> bytes:
        try:
            return _decode_audio(self.audio)
        except msgspec.DecodeError:
            raise BadRequest(
                "'audio' must be samples in the session's format, as standard base64.",
                param="audio",
                code="invalid_value",
            ) from None

    def settings(self, max_depth: int) -> Json:
        text = bytes(self.session)
        if len(text) > MAX_SESSION_BYTES:
            raise TooLarge(f"'session' is over {MAX_SESSION_BYTES >> 10} KiB.", param="session")
        if not text.startswith(b"{"):
            raise BadRequest(
                f"{UPDATE} needs an object 'session'. The model's name goes in "
                "session.audio.input.transcription.model.",
                param="session",
                code="missing_required_parameter",
            )
        return parse_body(text, max_depth)

    def unknown(self) -> BadRequest:
        return BadRequest(
            f"The event '{self.type[:64]}' is not supported. This gateway only transcribes, in "
            f"OpenAI's current dialect: send {UPDATE}, {APPEND}, {COMMIT} or {CLEAR}.",
            param="type",
            code="invalid_event",
        )


_decode_event = msgspec.json.Decoder(ClientEvent).decode
_decode_audio = msgspec.json.Decoder(bytes).decode


def event(kind: str, **fields: Any) -> Json:
    return {"type": kind, "event_id": new_id("event"), **fields}


def error_event(error: GatewayError, cause: str | None = None) -> Json:
    """`cause` is the `event_id` of the client's event."""
    return event("error", error=error.body()["error"] | {"event_id": cause})


class Turn:
    """One item's audio, as mono 16-bit samples. It can be taken while more still arrives."""

    def __init__(self, config: Config) -> None:
        self.id, self.config = new_id("item"), config
        self.pcm = bytearray()  # what has not been taken yet
        self.size = 0  # the bytes that it has had in all
        self.ended_at: float | None = None  # by `time.monotonic`
        self.has_speech = True
        self.lacks_start = False  # the client committed more, in which no speech was found
        self.is_begun = False  # its transcription has begun, so its `config` stays
        self.is_dropped = False  # nobody waits for its text
        self.is_cut_off = False  # it was dropped because a shutdown could wait no longer
        self.keeps_audio = False  # `taken` holds every piece, and not only the last
        self.taken: list[bytes] = []
        self.digest = xxhash.xxh3_128()  # of what has been taken
        self._held_by_taken = 0

    @property
    def is_open(self) -> bool:
        return self.ended_at is None

    @property
    def seconds(self) -> float:
        return self.size / (2 * self.config.rate)

    @property
    def waiting_seconds(self) -> float:
        return len(self.pcm) / (2 * self.config.rate)

    @property
    def held(self) -> int:
        """The bytes of memory that its audio takes."""
        return len(self.pcm) + self._held_by_taken

    def take(self, size: int | None = None) -> bytes:
        piece = bytes(memoryview(self.pcm)[:size])
        del self.pcm[:size]
        self.digest.update(piece)
        if not self.keeps_audio:
            self.taken, self._held_by_taken = [], 0
        self.taken.append(piece)
        self._held_by_taken += len(piece)
        return piece

    def end(self) -> None:
        self.ended_at = self.ended_at or time.monotonic()

    def delta(self, text: str) -> Json:
        return self._event("delta", delta=text)

    def completed(self, transcript: Json, report: Json) -> Json:
        """`transcript` is as a transcription route answers, and `report` is for `earpiece`."""
        usage = as_dict(transcript.get("usage"))
        if all(type(usage.get(name)) is int for name in _TOKEN_COUNTS):
            usage = usage | {"type": "tokens"}
        else:
            usage = {"type": "duration", "seconds": round(self.seconds, 3)}
        logprobs = [
            {
                **one,
                "bytes": one.get("bytes") or list(str(one.get("token")).encode(errors="replace")),
            }
            for one in dicts(transcript.get("logprobs"))
        ]
        optional = {"logprobs": logprobs, "languages": dicts(transcript.get("languages"))}
        given = {name: value for name, value in optional.items() if value}
        return self._event(
            "completed", transcript=transcript["text"], usage=usage, **given, earpiece=report
        )

    def failed(self, error: GatewayError, report: Json) -> Json:
        return self._event("failed", **error.body(), earpiece=report)

    def _event(self, verb: str, **fields: Any) -> Json:
        return event(f"{_TRANSCRIPTION}.{verb}", item_id=self.id, content_index=0, **fields)


class InputBuffer:
    """Divides a session's audio into turns, which wait in `turns` until they are answered.

    Whoever calls `append` also feeds `finder`, since that may be work for a thread.
    """

    def __init__(self, config: Config, max_seconds: float, max_bytes: float) -> None:
        """A turn that reaches `max_seconds` or `max_bytes` is committed."""
        self.config, self._max_seconds, self._max_bytes = config, max_seconds, max_bytes
        self.turns: deque[Turn] = deque()
        self.finder: found.TurnFinder | None = None
        self._vad_model: str | None = None
        self._open: Turn | None = None
        self._last_item: str | None = None
        self._half_sample = b""
        self._loose = bytearray()  # the latest audio, if it is in no turn
        self._loose_start = 0  # in samples, counted as `finder` counts them
        self._earlier_ms = 0.0  # on the session's clock, when that count began
        self._has_found_turn = False  # since the client last committed or cleared
        self._has_skipped = False  # audio has been let go since the last turn began

    @property
    def held(self) -> int:
        return len(self._loose) + sum(turn.held for turn in self.turns)

    def configure(self, config: Config, vad_model: str | None) -> list[Json]:
        """A turn ends here if the audio's format changes, or if another detector takes over."""
        events, detection = [], config.detection
        has_new_format = config.format != self.config.format
        has_new_finder = detection and (not self.finder or vad_model != self._vad_model)
        if has_new_format or has_new_finder:
            events = self._commit() if self._open else []
            self._has_skipped |= bool(self._loose)
            self._restart_count()
        if detection is None:
            self.finder = None
        else:
            # In whole frames, or the end of a turn would wait for the rest of its last frame.
            silence_ms = max(1, detection.silence_duration_ms // _FRAME_MS) * _FRAME_MS
            rules = found.TurnRules(detection.threshold, detection.prefix_padding_ms, silence_ms)
            self.finder = self.finder or found.TurnFinder(rules, config.rate, vad_model)
            self.finder.rules = rules
        self.config, self._vad_model = config, vad_model
        if self._open and not self._open.is_begun:  # audio may come before the first update
            self._open.config = config
        return events

    def decode(self, audio: bytes) -> bytes:
        """Returns whole 16-bit samples. A client may split one between two events."""
        if g711 := _G711.get(self.config.format):
            return wrap_raw(audio, g711)[WAV_HEADER_BYTES:]
        audio = self._half_sample + audio
        whole = len(audio) // 2 * 2
        self._half_sample = audio[whole:]
        return audio[:whole]

    def append(self, pcm: bytes, edges: list[found.Started | found.Turn]) -> list[Json]:
        """`edges` are what `finder` made of `pcm`."""
        events = []
        self._loose += pcm
        for edge in edges:
            if isinstance(edge, found.Started):
                self._remove_loose(edge.start)
                self._has_skipped = False  # `audio_start_ms` says where this turn begins
                turn, self._has_found_turn = self._open_turn(), True
                events.append(self._speech_event("started", turn, "audio_start_ms"))
            else:
                self._claim(edge.end)
                events += self._close_turn(is_found=True)
        if self.finder and not self._open:
            kept = self.config.rate * (1 if self._has_found_turn else _UNHEARD_SECONDS)
            if self._remove_loose(min(self.finder.keep_from, self._position - kept)):
                self._has_skipped = True
        elif self._loose:
            turn = self._claim(self._position)
            if self.is_too_long(turn.size):
                events += self._commit()
        return events

    def is_too_long(self, size: int) -> bool:
        return size >= min(2 * self.config.rate * self._max_seconds, self._max_bytes)

    def hand_over(self, config: Config) -> bytes:
        """A relay takes over. Returns the audio that has come for it, before it was configured."""
        pcm = bytes(self._open.pcm + self._loose if self._open else self._loose)
        is_pcm = self.config.format not in _G711
        self._drop_open_turn()
        self._restart_count()
        self.config = config
        return pcm if is_pcm else b""

    def commit(self) -> list[Json]:
        size = len(self._loose) + (self._open.size if self._open else 0)
        milliseconds = 500 * size / self.config.rate
        if milliseconds < _SHORTEST_COMMIT_MS:
            raise BadRequest(
                f"The buffer holds {milliseconds:.0f} ms of audio, and a commit needs "
                f"{_SHORTEST_COMMIT_MS} ms. Append audio first.",
                code="input_audio_buffer_commit_empty",
            )
        if self.finder and not self._open:
            # What follows a turn that was found is a pause, for which a model would invent words.
            is_pause = self._has_found_turn or is_silent(self._loose)
            self._open_turn().has_speech = not is_pause
        self._has_found_turn = False
        return self._commit()

    def clear(self) -> list[Json]:
        if self.finder:
            self.finder.finish()
        self._drop_open_turn()
        self._remove_loose(self._position)
        self._half_sample, self._has_found_turn, self._has_skipped = b"", False, False
        return [event("input_audio_buffer.cleared")]

    def finish(self) -> list[Json]:
        """No more audio will be taken, so a turn that has begun is committed."""
        if self._open and 1000 * self._open.seconds >= _SHORTEST_COMMIT_MS:
            return self._commit()
        self._drop_open_turn()
        return []

    def abandon(self) -> None:
        """The client has left."""
        self._drop_open_turn()
        for turn in self.turns:
            turn.is_dropped = True

    @property
    def _position(self) -> int:
        return self._loose_start + len(self._loose) // 2

    def _restart_count(self) -> None:
        self._earlier_ms += 1000 * self._position / self.config.rate
        self._loose.clear()
        self.finder, self._loose_start, self._half_sample = None, 0, b""

    def _remove_loose(self, until: int) -> bytearray:
        removed = self._loose[: 2 * max(0, until - self._loose_start)]
        del self._loose[: len(removed)]
        self._loose_start += len(removed) // 2
        return removed

    def _open_turn(self) -> Turn:
        if self._open is None:
            self._open = Turn(self.config)
            self._open.lacks_start, self._has_skipped = self._has_skipped, False
            self.turns.append(self._open)
        return self._open

    def _claim(self, until: int) -> Turn:
        turn, pcm = self._open_turn(), self._remove_loose(until)
        turn.pcm += pcm
        turn.size += len(pcm)
        return turn

    def _commit(self) -> list[Json]:
        self._claim(self._position)
        return self._close_turn(is_found=bool(self.finder and self.finder.finish()))

    def _close_turn(self, *, is_found: bool) -> list[Json]:
        turn, self._open = self._open_turn(), None
        turn.end()
        previous, self._last_item = self._last_item, turn.id
        item = {
            "id": turn.id,
            "object": "realtime.item",
            "type": "message",
            "role": "user",
            "status": "completed",
            "content": [{"type": "input_audio", "transcript": None}],
        }
        return [
            *([self._speech_event("stopped", turn, "audio_end_ms")] if is_found else []),
            event("input_audio_buffer.committed", item_id=turn.id, previous_item_id=previous),
            event("conversation.item.added", item=item, previous_item_id=previous),
        ]

    def _drop_open_turn(self) -> None:
        """If a model has heard some of it, it stays in `turns` until it has been recorded."""
        turn, self._open = self._open, None
        if turn:
            turn.is_dropped = True
            turn.end()
            if not turn.is_begun:
                self.turns.pop()

    def _speech_event(self, verb: str, turn: Turn, time_field: str) -> Json:
        """Its time is where the loose audio begins: at the turn's start, or at its end."""
        milliseconds = round(self._earlier_ms + 1000 * self._loose_start / self.config.rate)
        kind = f"input_audio_buffer.speech_{verb}"
        return event(kind, item_id=turn.id, **{time_field: milliseconds})
