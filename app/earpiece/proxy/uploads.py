"""Adjusts an upload's response format and streaming to what the backend offers."""

from earpiece.providers.rules import Rules
from earpiece.wire.body import Json
from earpiece.wire.reply.transcripts import TEXT_FORMATS, TIMED_FORMATS, response_format
from earpiece.wire.request import Request

_STREAM_FIELDS = ("stream", "stream_include_usage", "stream_continuous_usage_stats")


def fields_for_backend(
    request: Request, body: Json, rules: Rules, *, is_cut: bool
) -> tuple[Json, list[str]]:
    """Asks for a format that the backend has, and from which the client's can be built."""
    fields, wanted, changes = dict(body), response_format(body), []
    is_built = wanted not in rules.response_formats or (is_cut and wanted in TEXT_FORMATS)
    if is_built and wanted in (*TEXT_FORMATS, *TIMED_FORMATS):
        is_timed = wanted in TIMED_FORMATS
        has_times = is_timed and "verbose_json" in rules.response_formats
        fields["response_format"] = "verbose_json" if has_times else "json"
        changes.append("changed:response_format")
        if is_timed and not rules.allows("response_format"):  # Mistral gives times when asked so
            fields.setdefault("timestamp_granularities", ["segment"])
    if request.stream and (is_cut or not rules.allows("stream")):
        fields = {name: value for name, value in fields.items() if name not in _STREAM_FIELDS}
    return fields, changes
