"""Prepares a request for one backend: its audio first, then its parameters."""

from dataclasses import replace
from typing import cast

from earpiece.errors import BadAudio, BadRequest
from earpiece.providers.model import AudioRules, Route, Rules
from earpiece.providers.parameters import adapt
from earpiece.proxy import uploads
from earpiece.proxy.clips import Clip
from earpiece.proxy.exchange import Exchange
from earpiece.proxy.fitting import Fitted, Fitter, cannot_join
from earpiece.proxy.limits import Limits
from earpiece.proxy.plan import PATHS, Plan
from earpiece.proxy.routing import Target
from earpiece.wire.body import as_dict
from earpiece.wire.request import Request
from earpiece.wire.request.shapes import Slot

# With these, each chunk's answer is a thing of its own, and two of them do not make a third.
_UNJOINABLE = ("tools", "functions", "structured_outputs", "regex", "ebnf", "grammar")


async def make_plan(
    exchange: Exchange, request: Request, clips: dict[Slot, Clip], target: Target, fitter: Fitter
) -> Plan:
    via_upload = request.route == "chat" and target.settings.audio_via == "transcriptions"
    rules = _rules(target, "transcriptions" if via_upload else request.route)
    option, report = exchange.options.strict, exchange.attempt.report
    strict = bool(target.settings.strict if option is None else option)
    body = request.body if target.name is None else {**request.body, "model": target.name}

    if via_upload:
        body, changes = uploads.fields_from_chat(request, body, rules, strict)
        report(*changes)
    audio = (
        await _fit(exchange, request, clips, rules, target, fitter) if request.slots else Fitted()
    )
    if rules.is_form and not via_upload:
        body, changes = uploads.fields_for_backend(request, body, rules, is_cut=bool(audio.long))
        report(*changes)
    body, changes = adapt(body, rules, strict=strict)
    report(*changes)

    plan = Plan(request, target, rules, body, audio)
    if not rules.is_form:
        if audio.long:
            _check_joinable(plan, audio.long.clip.slot.place)
        _choose_streaming(exchange, plan)
    elif request.stream and "stream" in body and rules.allows("stream_include_usage"):
        body["stream_include_usage"], plan.hides_usage = "true", not request.wants_usage
    return plan


async def _fit(
    exchange: Exchange,
    request: Request,
    clips: dict[Slot, Clip],
    rules: Rules,
    target: Target,
    fitter: Fitter,
) -> Fitted:
    limits = Limits.of(
        _audio_rules(rules, target, request.slots), target.settings, exchange.options
    )
    if rules.is_form and limits.mode == "parts":
        limits.mode = "join"  # a form holds one file, and a transcript is right to join
    audio = await fitter.fit(exchange, request.slots, clips, limits)
    _check_clip_count(audio, limits.rules, rules.provider)
    return audio


def _rules(target: Target, route: str) -> Rules:
    upstream = target.upstream
    rules = upstream.provider.rules(
        cast(Route, route), target.name or "", upstream.address.bases[0]
    )
    if rules is None:
        raise BadRequest(
            f"Provider '{upstream.provider.name}' has no route {PATHS[route]}. "
            "Use /v1/chat/completions, or a model of another provider.",
            param="model",
            code="route_not_supported",
        )
    return rules


def _audio_rules(rules: Rules, target: Target, slots: list[Slot]) -> AudioRules:
    audio, chosen = rules.audio, target.upstream.settings.audio_format
    if audio is None:
        fix = "Send it to /v1/chat/completions."
        if rules.route == "chat":
            fix = "Use a model that hears audio, or set 'audio_via: transcriptions' on this one."
        raise _not_taken(
            slots[0], f"'{rules.provider}' takes no audio on {PATHS[rules.route]}. {fix}"
        )
    for slot in slots:
        if audio.roles is not None and slot.role not in audio.roles:
            roles = " or ".join(sorted(audio.roles))
            raise _not_taken(slot, f"'{rules.provider}' takes audio only in {roles} messages.")
    if rules.is_form:
        return replace(audio, keeps_uuid=False)
    return replace(audio, takes_urls=True) if chosen == "audio_url" else audio


def _not_taken(slot: Slot, why: str) -> BadAudio:
    return BadAudio(f"{slot.place}: Provider {why}", param=slot.place, code="audio_not_supported")


def _check_clip_count(audio: Fitted, rules: AudioRules, provider: str) -> None:
    slots = [slot for slot, pieces in audio.pieces.items() for _ in pieces]
    slots += [audio.long.clip.slot] if audio.long else []
    if rules.max_clips and len(slots) > rules.max_clips:
        why = f"'{provider}' takes {rules.max_clips} audio part(s) a request, not {len(slots)}."
        raise _not_taken(slots[rules.max_clips], f"{why} Send one clip, with long_audio 'join'.")


def _check_joinable(plan: Plan, place: str) -> None:
    body = plan.body
    if plan.rules.route != "chat":
        raise cannot_join(f"the route {plan.path}", place)
    if name := next((name for name in _UNJOINABLE if body.get(name)), None):
        raise cannot_join(f"'{name}'", place)
    if as_dict(body.get("response_format")).get("type", "text") != "text":
        raise cannot_join("a JSON response format", place)
    if isinstance(body.get("modalities"), list) and "audio" in body["modalities"]:
        raise cannot_join("spoken output", place)


def _choose_streaming(exchange: Exchange, plan: Plan) -> None:
    """Chunks are asked for whole, so that one which breaks off can be tried again alone."""
    body, streams = plan.body, plan.request.stream and not plan.audio.long
    if plan.rules.stream_only:
        if not plan.request.stream:
            exchange.attempt.report("changed:stream")
        streams = body["stream"] = True
    if streams and plan.rules.stream_usage:
        body["stream_options"] = {**as_dict(body.get("stream_options")), "include_usage": True}
        plan.hides_usage = not plan.request.wants_usage
    elif plan.audio.long and not streams:
        body.pop("stream", None)
        body.pop("stream_options", None)
