"""Rewrites an answer on its way to the client, where its form is not the one that was asked for."""

import re
from collections.abc import Iterable
from contextlib import aclosing
from io import StringIO
from itertools import chain
from typing import Protocol

from earpiece.errors import GatewayError, ReplyTooLarge
from earpiece.providers.model import Rules
from earpiece.proxy.exchange import Answer, Exchange, FinalBody, Findings
from earpiece.proxy.plan import Plan
from earpiece.proxy.translations.responses.reply import ResponseEvents, to_response
from earpiece.proxy.translations.upload_formats import mark_if_cut
from earpiece.routes.responses import RESPONSES
from earpiece.wire.body import Json, as_dict, dicts, dumps, loads, text_of
from earpiece.wire.reply.sse import DONE, field_of, split_events, write_event
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.transcripts import (
    TRUNCATED,
    last_event,
    raise_if_withheld,
    transcript_event,
)
from earpiece.wire.request import Request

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


_SEQUENCE_NUMBER = re.compile(rb'"sequence_number":\s*(\d{1,15})')
_BATCH_BYTES = 1 << 16  # events are sent together, up to about this size


class EventRewriter(Protocol):
    """Turns the events of one stream into the events that the client gets."""

    changes: dict[str, None]  # an ordered set, for `x-earpiece-changes`

    def rewrite(self, event: Json) -> Iterable[bytes] | None:
        """Returns what to send in the event's place, or None to send it as it is."""

    def end(self, done: bytes) -> Iterable[bytes]:
        """Returns the stream's last events, at least one. `done` is its `[DONE]`, if it had one."""


def for_client(answer: Answer, exchange: Exchange, request: Request, plan: Plan) -> Answer:
    """`request` is the client's own. Most answers need nothing, and are returned as they are."""
    max_bytes = plan.target.upstream.address.max_reply_bytes
    if exchange.route is RESPONSES:
        if plan.route is RESPONSES and not plan.is_joined:
            return _numbering_errors(answer) if request.stream else answer
        if request.stream:
            return _numbering_errors(_rewritten(answer, ResponseEvents(request.body, max_bytes)))
        return _as_response(answer, request.body)
    if not request.stream or plan.is_joined:
        return answer
    # Mistral's SDK knows only Mistral's own events.
    if plan.route.is_form and "mistral-client" not in exchange.headers.get("user-agent", ""):
        return _rewritten(answer, TranscriptEvents(plan.rules, max_bytes))
    if plan.rules.running_usage:
        return _rewritten(answer, FinalUsage(is_asked=plan.route.wants_usage(request.body)))
    return answer


async def _as_response(answer: Answer, body: Json) -> Answer:
    async with aclosing(answer):
        async for item in answer:
            if isinstance(item, FinalBody):
                yield FinalBody(dumps(to_response(body, loads(item.data))))
            else:
                yield item


async def _numbering_errors(answer: Answer) -> Answer:
    """An error's event in a Responses stream has the number after that of the last event."""
    sent = b""
    try:
        async with aclosing(answer):
            async for item in answer:
                if isinstance(item, bytes) and (at := item.rfind(b'"sequence_number"')) >= 0:
                    sent = item[at : at + 40]
                yield item
    except GatewayError as error:
        error.sequence_number = int(last[1]) + 1 if (last := _SEQUENCE_NUMBER.match(sent)) else 0
        raise


async def _rewritten(answer: Answer, rewriter: EventRewriter) -> Answer:
    reported, stats = 0, ReplyStats()
    async with aclosing(answer):
        async for item in answer:
            if isinstance(item, Findings):
                stats = item.stats or stats
                yield item
                continue
            events = split_events(item if isinstance(item, bytes) else item.data)
            written = [_rewrite(event, rewriter) for event in events]
            if isinstance(item, FinalBody):
                has_done = any(field_of(event) == b"[DONE]" for event in events)
                written.append(rewriter.end(DONE if has_done else b""))
            if len(rewriter.changes) > reported:
                reported = len(rewriter.changes)
                yield Findings(rewriter.changes)
                if TRUNCATED in rewriter.changes:
                    stats.finish_reason = "length"
            batch = b""
            for event in chain.from_iterable(written):
                if len(batch) > _BATCH_BYTES:
                    yield batch
                    batch = b""
                batch += event
            # Even an empty batch starts the stream.
            yield FinalBody(batch) if isinstance(item, FinalBody) else batch


def _rewrite(event: bytes, rewriter: EventRewriter) -> Iterable[bytes]:
    if (data := field_of(event)) == b"[DONE]":
        return []
    rewritten = rewriter.rewrite(parsed) if isinstance(parsed := loads(data), dict) else None
    return [event] if rewritten is None else rewritten
