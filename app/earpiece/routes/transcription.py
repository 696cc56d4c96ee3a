"""Transcriptions and translations: one clip in a form, answered with a transcript."""

import math
from collections.abc import Collection, Iterable, Mapping
from io import StringIO
from typing import Any

from earpiece.errors import BadRequest, ReplyTooLarge
from earpiece.routes.base import AUDIO, BOOLEAN, TEXT, Body, Dialect, Parts, Reply, Rewriter, Route
from earpiece.settings import Guard, LongAudio
from earpiece.wire.body import JSON, Buffer, Json, as_dict, dicts, loads, parse_body, text_of
from earpiece.wire.reply.errors import raise_if_error
from earpiece.wire.reply.sse import write_event
from earpiece.wire.reply.transcripts import (
    DIARIZED,
    TEXT_FORMATS,
    TIMED_FORMATS,
    TRUNCATED,
    TranscriptJoiner,
    has_segments,
    last_event,
    raise_if_withheld,
    read_text,
    response_format,
    transcript_event,
)
from earpiece.wire.request import Request, is_true
from earpiece.wire.request.forms import from_form, parse_form, write_form
from earpiece.wire.request.shapes import AudioPart, Slot, Sniff, audio_part, locate, naming

_AUDIO_FIELDS = ("file", "url", "file_url", "input_audio", "audio_url", "audio")
_STREAM_FIELDS = ("stream", "stream_include_usage", "stream_continuous_usage_stats")
_VOICE_SAMPLES = ("known_speaker_references", "speaker_references")
_UNTIMED_SECONDS = 30  # an estimated time is never off by more than its chunk's length
_DELTA, _DONE = "transcript.text.delta", "transcript.text.done"


class Form(Body):
    """One clip and its fields: a multipart form, whose values are all text, or the same in JSON."""

    content_types = ("multipart/form-data", JSON)
    typed_fields = ("model",)
    settled = Body.settled | {"response_format"}

    def parse(self, raw: bytes | bytearray, content_type: str, max_depth: int) -> Request:
        if _is_multipart(content_type):
            return Request(*parse_form(raw, content_type))
        return Request(parse_body(raw, max_depth))

    def json_in(self, raw: bytes | bytearray, content_type: str) -> bytes | bytearray:
        return b"" if _is_multipart(content_type) else raw

    def json_fields(self, fields: Json) -> Iterable[str]:
        return fields

    def field_of(self, key: str) -> str:
        return key.partition("[")[0]  # an object's members are spelled as chunking_strategy[type]

    def names(self, fields: Mapping[str, Any]) -> Collection[str]:
        return set(map(self.field_of, fields))

    def value(self, given: Any) -> Any:
        return from_form(given)

    def find_audio(self, request: Request, sniff: Sniff) -> list[Slot]:
        given = [key for key in _AUDIO_FIELDS if request.body.get(key)]
        if len(given) + bool(request.upload) > 1:
            raise BadRequest("The request names its audio twice. Send it once.", param=given[-1])
        place = given[0] if given else "file"
        with naming(place):
            source = request.upload or locate(request.body)
            if source is None:
                raise BadRequest("There is no audio. Upload it as the form field 'file'.")
        for key in (place, "format", "sample_rate") if source.raw else (place,):
            request.body.pop(key, None)
        return [Slot(place, source)]

    def slots_in_messages(self, request: Request) -> list[Slot]:
        return []

    def long_audio(self, wanted: LongAudio) -> LongAudio:
        return "join" if wanted == "parts" else wanted  # a form holds only one file

    def audio_overrides(self, audio_format: str | None) -> Json:
        return {"keeps_uuid": False}

    def as_base64(self, dialect: Dialect) -> bool:
        return dialect.upload == "json"

    def voice_samples(self, fields: Json, dialect: Dialect) -> Json:
        return {n: fields[n] for n in _VOICE_SAMPLES if fields.get(n) and n in dialect.fields}

    def with_audio(
        self, fields: Json, key: str, parts: Parts, shapes: tuple[str, str], dialect: Dialect
    ) -> tuple[Json, AudioPart | None]:
        ((part,),) = parts.values()
        if dialect.upload == "json":
            return {**fields, "input_audio": audio_part(part, "input_audio")["input_audio"]}, None
        if part.content:
            return fields, part
        name = next(filter(dialect.allows, ("url", "file_url")), "file")
        return {**fields, name: part.url}, None

    def write(
        self, fields: Json, upload: AudioPart | None, dialect: Dialect
    ) -> tuple[list[Buffer], str]:
        if dialect.upload == "json":
            return super().write(fields, upload, dialect)
        return write_form(fields, upload, list_brackets=dialect.list_brackets)


class Transcript(Reply):
    """What a clip says, in one of the response formats."""

    guard = "repair"
    absent_advice = "Set 'uploads_via: chat' on this model, or use a model of another provider."

    def parse(self, raw: bytes, content_type: str, sent: Json) -> Any:
        parsed = loads(raw)
        if response_format(sent) not in TEXT_FORMATS or content_type.startswith("text/html"):
            return parsed
        raise_if_error(parsed)
        return read_text(raw, response_format(sent))

    def lacks(self, reply: Json) -> str | None:
        return None if "text" in reply else "text"

    def mark_if_cut(self, reply: Json, dialect: Dialect) -> bool:
        return _mark_if_cut(reply, dialect)

    def transcript_format(self, fields: Json) -> str:
        return response_format(fields)

    def gives_times(self, dialect: Dialect) -> bool:
        return bool(_format_with_times(dialect)) or not dialect.allows("response_format")

    def longest_chunk(self, asked: Json, *, has_times: bool) -> float:
        are_estimated = response_format(asked) in TIMED_FORMATS and not has_times
        return _UNTIMED_SECONDS if are_estimated else math.inf

    def fields_for(self, fields: Json, dialect: Dialect, *, is_cut: bool) -> tuple[Json, list[str]]:
        """A reply that is rebuilt is not streamed."""
        fields, wanted, changes = dict(fields), response_format(fields), []
        is_built = wanted not in dialect.response_formats or (is_cut and wanted in TEXT_FORMATS)
        diarizes = is_built and wanted == DIARIZED and "diarize" in dialect.fields
        if diarizes or (is_built and wanted in (*TEXT_FORMATS, *TIMED_FORMATS)):
            is_timed = wanted != "text"
            fields["response_format"] = (is_timed and _format_with_times(dialect)) or "json"
            changes.append("changed:response_format")
            if diarizes:
                fields["diarize"] = "true"
            if is_timed and not dialect.allows("response_format"):  # Mistral's way to ask
                fields.setdefault("timestamp_granularities", ["segment"])
            elif fields["response_format"] != "verbose_json" and _asks_only_for_segments(fields):
                del fields["timestamp_granularities"]  # the gateway makes them
        can_stream = dialect.allows("stream") and wanted in dialect.streamed_formats
        if is_true(fields.get("stream")) and (is_cut or changes or not can_stream):
            fields = {name: value for name, value in fields.items() if name not in _STREAM_FIELDS}
        return fields, changes

    def fields_for_times(self, fields: Json, dialect: Dialect) -> tuple[Json, list[str]]:
        # Subtitles of a cut clip are always built from the backend's own times.
        timed, changes = self.fields_for(fields | {"response_format": "srt"}, dialect, is_cut=True)
        return timed, changes if response_format(timed) != response_format(fields) else []

    def is_rebuilt(self, request: Request, sent: Json, guard: Guard) -> bool:
        """Is the backend asked for another format, or for segments that it cannot stream?

        Under any guard, a transcript is relayed until it loops.
        """
        wanted = response_format(request.body)
        builds_stream = request.stream and "stream" not in sent
        return response_format(sent) != wanted or (builds_stream and has_segments(wanted))

    def set_stream(self, sent: Json, dialect: Dialect, *, is_joined: bool) -> None:
        """`fields_for` has decided it, together with the format."""

    def ask_for_usage(self, sent: Json, dialect: Dialect) -> bool:
        if not (is_true(sent.get("stream")) and dialect.allows("stream_include_usage")):
            return False
        sent["stream_include_usage"] = "true"
        return True

    def wants_usage(self, asked: Json) -> bool:
        return is_true(asked.get("stream_include_usage"))

    def as_stream(self, reply: Json, asked: Json) -> list[Json]:
        raise_if_withheld(reply)
        if response_format(asked) != DIARIZED:
            return [transcript_event(text_of(reply["text"])), last_event(reply)]
        joiner = TranscriptJoiner(asked)
        return [*joiner.add(reply, 0, None).events, last_event(joiner.reply(None))]

    def relayed_stream(
        self, asked: Json, dialect: Dialect, user_agent: str, max_bytes: int
    ) -> Rewriter | None:
        if "mistral-client" in user_agent:  # Mistral's SDK knows only Mistral's own events
            return super().relayed_stream(asked, dialect, user_agent, max_bytes)
        return _TypedEvents(dialect, max_bytes)

    def unjoinable(self, fields: Json) -> str | None:
        return None

    def joiner(self, asked: Json, request_id: str, model: str | None) -> TranscriptJoiner:
        hints = asked.get("languages")
        only_hint = hints[0] if isinstance(hints, list) and len(hints) == 1 else None
        return TranscriptJoiner(asked, asked.get("language") or only_hint)

    def as_choices(self, reply: Json) -> list[Json]:
        in_segments = "".join(text_of(one.get("text")) for one in dicts(reply.get("segments")))
        message = {"content": in_segments if in_segments and not reply["text"] else reply["text"]}
        return [{"message": message, "finish_reason": reply.get("finish_reason")}]


class TranslatedTranscript(Transcript):
    """What a clip says, in English or in `to_language`."""

    def joiner(self, asked: Json, request_id: str, model: str | None) -> TranscriptJoiner:
        return TranscriptJoiner(asked, asked.get("to_language") or "english")


_FORM = Form(
    file={"type": "string", "format": "binary"},
    input_audio=AUDIO,
    language=TEXT,
    response_format={"enum": ["json", "text", "verbose_json", "srt", "vtt", DIARIZED]},
    stream=BOOLEAN,
)
TRANSCRIPTIONS = Route(
    "transcriptions",
    "/audio/transcriptions",
    _FORM,
    Transcript(),
    summary="Transcribe audio of any length",
    intent="transcript",
)
TRANSLATIONS = Route(
    "translations",
    "/audio/translations",
    _FORM,
    TranslatedTranscript(),
    summary="Translate audio of any length",
    intent="translation",
)


class _TypedEvents(Rewriter):
    """Adds OpenAI's `type` and `delta` to the transcription events of vLLM, SGLang and Mistral.

    Their other fields stay, so a client that reads `choices` still can.
    """

    def __init__(self, dialect: Dialect, max_bytes: int) -> None:
        super().__init__()
        self._dialect, self._max_bytes = dialect, max_bytes
        self._text = StringIO()
        self._usage: Json = {}
        self._lacks_done = self._has_deltas = False

    def rewrite(self, event: Json) -> list[bytes] | None:
        raise_if_withheld(event)
        kind = event.get("type")
        if kind is None and "choices" in event:
            event = event | {"type": _DELTA, "delta": self._keep(event)}
        elif kind == "transcription.text.delta":
            event, self._has_deltas = event | transcript_event(text_of(event.get("text"))), True
        elif kind == "transcription.done":
            event = last_event(event)
        elif kind in ("transcription.segment", "transcription.language"):
            event = event | transcript_event("" if self._has_deltas else text_of(event.get("text")))
        elif kind == _DONE and _mark_if_cut(event, self._dialect):
            self.changes[TRUNCATED] = None
            return [write_event(event)]
        else:
            return None
        self.changes["translated:events"] = None
        return [write_event(event)]

    def _keep(self, event: Json) -> str:
        """Notes what the last event must repeat, and returns this event's text."""
        choices = dicts(event.get("choices"))
        text = "".join(text_of(as_dict(c.get("delta")).get("content")) for c in choices)
        self._text.write(text)
        if self._text.tell() > self._max_bytes:
            raise ReplyTooLarge(self._max_bytes)
        if any(choice.get("finish_reason") == "length" for choice in choices):
            self.changes[TRUNCATED] = None
        self._usage, self._lacks_done = as_dict(event.get("usage")) or self._usage, True
        return text

    def end(self, done: bytes) -> list[bytes]:
        if not self._lacks_done:
            return [done]
        last = last_event({"text": self._text.getvalue(), "usage": self._usage})
        last["choices"] = [{"delta": {"content": ""}}]  # the finish reason has been sent
        return [write_event(last) + done]


def _is_multipart(content_type: str) -> bool:
    return content_type.lower().startswith("multipart/")


def _format_with_times(dialect: Dialect) -> str | None:
    return next(
        (one for one in ("verbose_json", DIARIZED) if one in dialect.response_formats), None
    )


def _asks_only_for_segments(fields: Json) -> bool:
    return fields.get("timestamp_granularities") in ("segment", ["segment"])


def _mark_if_cut(transcript: Json, dialect: Dialect) -> bool:
    written = as_dict(transcript.get("usage")).get("output_tokens")
    if dialect.max_reply_tokens and type(written) is int and written >= dialect.max_reply_tokens:
        transcript["finish_reason"] = "length"
        return True
    return False
