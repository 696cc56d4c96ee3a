"""Serves a Responses request with audio through chat, if the provider takes it only there."""

from dataclasses import replace

from earpiece.providers.changes import Changes
from earpiece.providers.extra_body import lift
from earpiece.providers.model import Rules
from earpiece.proxy.routing import Target
from earpiece.proxy.translations.responses.items import cannot_carry
from earpiece.proxy.translations.responses.request import to_chat_body
from earpiece.routes import Route
from earpiece.routes.chat import CHAT
from earpiece.routes.responses import RESPONSES
from earpiece.wire.body import Json
from earpiece.wire.request import Request
from earpiece.wire.request.shapes import Slot


def as_chat(
    route: Route, request: Request, target: Target, *, strict: bool
) -> tuple[Route, Request, Json, list[str]] | None:
    """Returns the route, request and body that stand in for the client's, and the changes."""
    if route is not RESPONSES or not _needs_chat(request, target):
        return None
    if (rules := _rules(target, CHAT)) is None:
        return None
    changes = Changes(rules, strict)
    changes.note("translated", RESPONSES.name, CHAT.name)
    fields, lifted = lift(request.body, rules)
    for name in lifted:
        changes.note("renamed", f"extra_body.{name}", name)
    body = to_chat_body(fields, changes)
    contents = [m["content"] for m in body["messages"] if isinstance(m["content"], list)]
    carried = {part for content in contents for part in content if isinstance(part, Slot)}
    if lost := next((slot for slot in request.slots if slot not in carried), None):
        raise cannot_carry(lost.place, "audio outside a message or a tool's result")
    # A Responses stream always ends with the usage, even from a provider that lacks this option.
    asked = body | {"stream_options": {"include_usage": True}}
    return CHAT, replace(request, body=asked, messages_key="messages"), body, changes.listed()


def _needs_chat(request: Request, target: Target) -> bool:
    if not request.slots:  # a transcriber may already have put text in place of the audio
        return bool(target.settings.transcriber) and _rules(target, RESPONSES) is None
    # A user who sets either of these describes how the backend takes audio in chat.
    if target.settings.audio_via == "transcriptions" or target.upstream.settings.audio_format:
        return True
    rules = _rules(target, RESPONSES)
    return not (rules and rules.audio)


def _rules(target: Target, route: Route) -> Rules | None:
    upstream = target.upstream
    return upstream.provider.rules(route.name, target.name or "", upstream.address.bases[0])
