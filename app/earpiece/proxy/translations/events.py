"""Rewrites the stream events in which a provider departs from what OpenAI's clients expect."""

from earpiece.providers.rules import Rules
from earpiece.proxy.translations.upload_formats import mark_if_cut
from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.messages import text_of
from earpiece.wire.reply.sse import write_event
from earpiece.wire.reply.transcripts import TRUNCATED, transcript_event

_DELTA, _DONE = "transcript.text.delta", "transcript.text.done"


class TranscriptEvents:
    """Adds OpenAI's `type` and `delta` to the transcription events of vLLM, SGLang and Mistral.

    Their other fields stay, so a client that reads `choices` still can.
    """

    def __init__(self, rules: Rules) -> None:
        self.change: str | None = None
        self._rules = rules
        self._pieces: list[str] = []
        self._usage: Json = {}
        self._lacks_done = self._has_deltas = False

    def rewrite(self, event: Json) -> bytes | None:
        kind = event.get("type")
        if kind is None and "choices" in event:
            text = "".join(text_of(as_dict(c.get("delta")).get("content")) for c in _choices(event))
            self._pieces.append(text)
            self._usage, self._lacks_done = as_dict(event.get("usage")) or self._usage, True
            added = {"type": _DELTA, "delta": text}
        elif kind == "transcription.text.delta":
            added, self._has_deltas = transcript_event(text_of(event.get("text"))), True
        elif kind == "transcription.done":
            added = transcript_event(text_of(event.get("text")), is_last=True)
        elif kind in ("transcription.segment", "transcription.language"):
            added = transcript_event("" if self._has_deltas else text_of(event.get("text")))
        elif kind == _DONE and mark_if_cut(event, self._rules):
            self.change = TRUNCATED
            return write_event(event)
        else:
            return None
        self.change = "translated:events"
        return write_event(event | added)

    def end(self, done: bytes) -> bytes:
        if not self._lacks_done:
            return done
        last = transcript_event("".join(self._pieces), is_last=True)
        last["choices"] = [{"delta": {"content": ""}}]  # the finish reason has been sent
        return write_event(last | {"usage": self._usage} if self._usage else last) + done


class FinalUsage:
    """Keeps only the last of a stream's running totals, since some clients add up every `usage`."""

    def __init__(self, *, is_asked: bool) -> None:
        self.change: str | None = None
        self._is_asked = is_asked
        self._last: Json | None = None

    def rewrite(self, event: Json) -> bytes | None:
        finishes = any(choice.get("finish_reason") for choice in _choices(event))
        # A client that did not ask for usage may not expect an event without choices.
        if not event.get("usage") or (finishes and not self._is_asked):
            return None
        self._last = event | {"choices": []}
        if not _choices(event):
            return b""
        self.change = "moved:usage"
        return write_event({name: value for name, value in event.items() if name != "usage"})

    def end(self, done: bytes) -> bytes:
        return write_event(self._last) + done if self._last and self._is_asked else done


def _choices(event: Json) -> list[Json]:
    return dicts(event.get("choices"))
