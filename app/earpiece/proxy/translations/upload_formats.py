"""Asks a transcription route for a format that it has, and from which the client's can be built."""

from dataclasses import replace

from earpiece.errors import TooLarge
from earpiece.providers.model import Rules
from earpiece.proxy.audio.limits import AudioLimits
from earpiece.wire.body import Json, as_dict, write_body
from earpiece.wire.reply.transcripts import (
    DIARIZED,
    TEXT_FORMATS,
    TIMED_FORMATS,
    response_format,
)
from earpiece.wire.request import is_true

_STREAM_FIELDS = ("stream", "stream_include_usage", "stream_continuous_usage_stats")
_VOICE_SAMPLES = ("known_speaker_references", "speaker_references")
_UNTIMED_SECONDS = 30  # an estimated time is never off by more than its chunk's length
_LEAST_FILE_BYTES = 1_000_000


def fields_for_backend(body: Json, rules: Rules, *, is_cut: bool) -> tuple[Json, list[str]]:
    """Returns the fields to send, and the changes. A reply that is rebuilt is not streamed."""
    fields, wanted, changes = dict(body), response_format(body), []
    is_built = wanted not in rules.response_formats or (is_cut and wanted in TEXT_FORMATS)
    diarizes = is_built and wanted == DIARIZED and "diarize" in rules.fields
    if diarizes or (is_built and wanted in (*TEXT_FORMATS, *TIMED_FORMATS)):
        is_timed = wanted != "text"
        fields["response_format"] = (is_timed and _format_with_times(rules)) or "json"
        changes.append("changed:response_format")
        if diarizes:
            fields["diarize"] = "true"
        if is_timed and not rules.allows("response_format"):  # Mistral gives times when asked so
            fields.setdefault("timestamp_granularities", ["segment"])
        elif fields["response_format"] != "verbose_json" and _asks_only_for_segments(fields):
            del fields["timestamp_granularities"]  # the gateway makes them
    can_stream = rules.allows("stream") and wanted in rules.streamed_formats
    if is_true(body.get("stream")) and (is_cut or changes or not can_stream):
        fields = {name: value for name, value in fields.items() if name not in _STREAM_FIELDS}
    return fields, changes


def _format_with_times(rules: Rules) -> str | None:
    return next((one for one in ("verbose_json", DIARIZED) if one in rules.response_formats), None)


def _asks_only_for_segments(fields: Json) -> bool:
    return fields.get("timestamp_granularities") in ("segment", ["segment"])


def limits_for_upload(limits: AudioLimits, body: Json, rules: Rules) -> AudioLimits:
    """Shortens the chunks of a model whose times are estimated, and leaves room for voices."""
    has_times = rules.route.is_form and (
        _format_with_times(rules) or not rules.allows("response_format")
    )
    if response_format(body) in TIMED_FORMATS and not has_times and limits.mode == "join":
        limits = replace(limits, seconds=min(limits.seconds, _UNTIMED_SECONDS))
    samples = {
        name: body[name] for name in _VOICE_SAMPLES if body.get(name) and name in rules.fields
    }
    if not (samples and limits.rules.max_bytes):
        return limits
    size = sum(map(len, write_body(samples)))
    if (room := limits.rules.max_bytes - size) < _LEAST_FILE_BYTES:
        raise TooLarge(
            f"The speakers' samples have {size:,} bytes, which leaves no room for the clip in the "
            f"{limits.rules.max_bytes:,} that '{rules.provider}' takes. Send shorter samples.",
            param=next(iter(samples)),
        )
    return replace(limits, rules=replace(limits.rules, max_bytes=room))


def mark_if_cut(transcript: Json, rules: Rules) -> bool:
    """Adds `finish_reason: length` to a transcript at the model's limit, and says if it did."""
    written = as_dict(transcript.get("usage")).get("output_tokens")
    if rules.max_reply_tokens and type(written) is int and written >= rules.max_reply_tokens:
        transcript["finish_reason"] = "length"
        return True
    return False
