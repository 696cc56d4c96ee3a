"""Transcriptions and translations: the routes that take one uploaded file."""

from typing import Any

from earpiece.errors import BadRequest
from earpiece.routes.base import AUDIO, BOOLEAN, TEXT, Route, object_of
from earpiece.wire.body import Json, loads, parse_body, text_of
from earpiece.wire.reply.errors import raise_if_error
from earpiece.wire.reply.transcripts import (
    DIARIZED,
    TEXT_FORMATS,
    TranscriptJoiner,
    last_event,
    raise_if_withheld,
    read_text,
    response_format,
    transcript_event,
)
from earpiece.wire.request import Request, is_true
from earpiece.wire.request.forms import parse_form
from earpiece.wire.request.shapes import Slot, Sniff, locate, naming

_AUDIO_FIELDS = ("file", "url", "file_url", "input_audio", "audio_url", "audio")
_BODY = object_of(
    file={"type": "string", "format": "binary"},
    input_audio=AUDIO,
    language=TEXT,
    response_format={"enum": ["json", "text", "verbose_json", "srt", "vtt", DIARIZED]},
    stream=BOOLEAN,
)


class UploadRoute(Route):
    """A route that takes one clip, in a form or in JSON, and answers with a transcript."""

    is_form = joins_chunks = True
    typed_fields = ("model",)
    absent_advice = "Set 'uploads_via: chat' on this model, or use a model of another provider."

    def parse(self, raw: bytes | bytearray, content_type: str, max_depth: int) -> Request:
        if content_type.lower().startswith("multipart/"):
            return Request(*parse_form(raw, content_type))
        return Request(parse_body(raw, max_depth))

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

    def wants_usage(self, body: Json) -> bool:
        return is_true(body.get("stream_include_usage"))

    def expected_choices(self, body: Json) -> int | None:
        return None

    def parse_reply(self, raw: bytes, content_type: str, sent: Json) -> Any:
        parsed = loads(raw)
        if response_format(sent) not in TEXT_FORMATS or content_type.startswith("text/html"):
            return parsed
        raise_if_error(parsed)
        return read_text(raw, response_format(sent))

    def as_stream(self, reply: Json, body: Json) -> list[Json]:
        raise_if_withheld(reply)
        if response_format(body) != DIARIZED:
            return [transcript_event(text_of(reply["text"])), last_event(reply)]
        joiner = TranscriptJoiner(body)
        return [*joiner.add(reply, 0, None).events, last_event(joiner.reply(None))]

    def joiner(self, body: Json, request_id: str, model: str | None) -> TranscriptJoiner:
        if self is TRANSLATIONS:
            return TranscriptJoiner(body, body.get("to_language") or "english")
        hints = body.get("languages")
        only_hint = hints[0] if isinstance(hints, list) and len(hints) == 1 else None
        return TranscriptJoiner(body, body.get("language") or only_hint)


TRANSCRIPTIONS = UploadRoute(
    "transcriptions",
    "/audio/transcriptions",
    "Transcribe audio of any length",
    _BODY,
    answer_key="text",
)
TRANSLATIONS = UploadRoute(
    "translations", "/audio/translations", "Translate audio of any length", _BODY, answer_key="text"
)
