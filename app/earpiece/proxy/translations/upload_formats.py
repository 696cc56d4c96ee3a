"""Asks a transcription route for a format that it has, and from which the client's can be built."""

from earpiece.errors import GatewayError
from earpiece.providers.rules import Rules
from earpiece.wire.body import Json, as_dict
from earpiece.wire.reply.transcripts import TEXT_FORMATS, TIMED_FORMATS, response_format
from earpiece.wire.request import is_true

_STREAM_FIELDS = ("stream", "stream_include_usage", "stream_continuous_usage_stats")


def fields_for_backend(body: Json, rules: Rules, *, is_cut: bool) -> tuple[Json, list[str]]:
    """Returns the fields to send, and the changes. A reply that is rebuilt is not streamed."""
    fields, wanted, changes = dict(body), response_format(body), []
    is_built = wanted not in rules.response_formats or (is_cut and wanted in TEXT_FORMATS)
    if is_built and wanted in (*TEXT_FORMATS, *TIMED_FORMATS):
        is_timed = wanted in TIMED_FORMATS
        has_times = is_timed and "verbose_json" in rules.response_formats
        fields["response_format"] = "verbose_json" if has_times else "json"
        changes.append("changed:response_format")
        if is_timed and not rules.allows("response_format"):  # Mistral gives times when asked so
            fields.setdefault("timestamp_granularities", ["segment"])
    can_stream = rules.allows("stream") and wanted in rules.streamed_formats
    if is_true(body.get("stream")) and (is_cut or changes or not can_stream):
        fields = {name: value for name, value in fields.items() if name not in _STREAM_FIELDS}
    return fields, changes


def without_times(body: Json) -> Json:
    """Returns the fields of a request for `verbose_json`, changed to ask for `json`."""
    fields = {name: value for name, value in body.items() if name != "timestamp_granularities"}
    return fields | {"response_format": "json"}


def refuses_times(error: GatewayError) -> bool:
    """vLLM gives `verbose_json` for only some models, and a model's name need not tell which."""
    return error.status == 400 and "not support verbose_json" in error.message


def mark_if_cut(transcript: Json, rules: Rules) -> bool:
    """Adds `finish_reason: length` to a transcript at the model's limit, and says if it did."""
    written = as_dict(transcript.get("usage")).get("output_tokens")
    if rules.max_reply_tokens and type(written) is int and written >= rules.max_reply_tokens:
        transcript["finish_reason"] = "length"
        return True
    return False
