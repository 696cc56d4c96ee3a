"""Rewrites the stream events in which a provider departs from what OpenAI's clients expect."""

from io import StringIO

from earpiece.errors import ReplyTooLarge
from earpiece.providers.rules import Rules
from earpiece.proxy.translations.upload_formats import mark_if_cut
from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.messages import text_of
from earpiece.wire.reply.sse import write_event
from earpiece.wire.reply.transcripts import (
    TRUNCATED,
    last_event,
    raise_if_withheld,
    transcript_event,
)

_DELTA, _DONE = "transcript.text.delta", "transcript.text.done"


class TranscriptEvents:
    """Adds OpenAI's `type` and `delta` to the transcription events of vLLM, SGLang and Mistral.

    Their other fields stay, so a client that reads `choices` still can.
    """

    def __init__(self, rules: Rules, max_bytes: int) -> None:
        self.changes: dict[str, None] = {}
        self._rules, self._max_bytes = rules, max_bytes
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
        elif kind == _DONE and mark_if_cut(event, self._rules):
            self.changes[TRUNCATED] = None
            return [write_event(event)]
        else:
            return None
        self.changes["translated:events"] = None
        return [write_event(event)]

    def _keep(self, event: Json) -> str:
        """Notes what the last event must repeat, and returns this event's text."""
        text = "".join(text_of(as_dict(c.get("delta")).get("content")) for c in _choices(event))
        self._text.write(text)
        if self._text.tell() > self._max_bytes:
            raise ReplyTooLarge(self._max_bytes)
        if any(choice.get("finish_reason") == "length" for choice in _choices(event)):
            self.changes[TRUNCATED] = None
        self._usage, self._lacks_done = as_dict(event.get("usage")) or self._usage, True
        return text

    def end(self, done: bytes) -> list[bytes]:
        if not self._lacks_done:
            return [done]
        last = last_event({"text": self._text.getvalue(), "usage": self._usage})
        last["choices"] = [{"delta": {"content": ""}}]  # the finish reason has been sent
        return [write_event(last) + done]


class FinalUsage:
    """Keeps only the last of a stream's running totals, since some clients add up every `usage`."""

    def __init__(self, *, is_asked: bool) -> None:
        self.changes: dict[str, None] = {}
        self._is_asked = is_asked
        self._last: Json | None = None

    def rewrite(self, event: Json) -> list[bytes] | None:
        finishes = any(choice.get("finish_reason") for choice in _choices(event))
        # A client that did not ask for usage may not expect an event without choices.
        if not event.get("usage") or (finishes and not self._is_asked):
            return None
        self._last = event | {"choices": []}
        if not _choices(event):
            return []
        self.changes["moved:usage"] = None
        return [write_event({name: value for name, value in event.items() if name != "usage"})]

    def end(self, done: bytes) -> list[bytes]:
        return [write_event(self._last) + done if self._last and self._is_asked else done]


def _choices(event: Json) -> list[Json]:
    return dicts(event.get("choices"))
