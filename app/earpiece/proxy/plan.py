"""Works out what one backend is sent for a request: its route, its audio, then its parameters."""

from dataclasses import dataclass, field

from earpiece.errors import BadRequest
from earpiece.providers.model import Rules
from earpiece.providers.parameters import adapt
from earpiece.proxy.answers.transform import ReplyTransform
from earpiece.proxy.audio.limits import audio_limits, cannot_join
from earpiece.proxy.audio.prepare import AudioPreparer, PreparedAudio
from earpiece.proxy.audio.read import Clips
from earpiece.proxy.audio.references import add_references, without_stored_files
from earpiece.proxy.exchange import Exchange
from earpiece.proxy.loops.guard import guard_for
from earpiece.proxy.routing import Target
from earpiece.proxy.translations import Translation, translation_for
from earpiece.proxy.translations.responses import as_chat
from earpiece.proxy.translations.upload_formats import fields_for_backend, limits_for_upload
from earpiece.routes import Route
from earpiece.settings import Guard
from earpiece.wire.body import Json, as_dict
from earpiece.wire.reply.transcripts import has_segments, response_format
from earpiece.wire.request import Request


@dataclass(slots=True)
class Plan:
    """What will be sent to one backend for a request, and what is done with the reply."""

    request: Request  # the client's, or the chat request that stands in for a Responses request
    route: Route  # the request's. After a translation, `rules.route` is another.
    target: Target
    rules: Rules
    body: Json  # adapted to the backend, with slots where the audio goes
    translation: Translation | None = None
    audio: PreparedAudio = field(default_factory=PreparedAudio)
    changes: list[str] = field(default_factory=list)
    transform: ReplyTransform | None = None
    guard: Guard = "off"
    is_joined: bool = False  # the gateway builds the reply, in place of relaying the upstream's
    first_reply: Json | None = None  # a relayed reply that looped, and is to be repaired
    hides_usage: bool = False  # the gateway asked for usage, for its record; the client did not

    def edit(self, body: Json, changes: list[str]) -> None:
        self.body = body
        self.changes += changes


async def make_plan(
    exchange: Exchange, request: Request, clips: Clips, target: Target, preparer: AudioPreparer
) -> Plan:
    route, options = exchange.route.dry_run_of or exchange.route, exchange.options
    strict = bool(target.settings.strict if options.strict is None else options.strict)
    stand_in = as_chat(route, request, target, strict=strict)
    route, request, body, changes = stand_in or (route, request, request.body, [])
    translation = translation_for(route, target.settings)
    rules = _rules(target, translation.to if translation else route)
    body = body if target.name is None else {**body, "model": target.name}
    plan = Plan(request, route, target, rules, body, translation, changes=changes)

    if translation:
        plan.edit(*translation.request(request, body, rules, strict))
    if request.slots:
        limits = audio_limits(request.slots, rules, target, options, exchange.intent)
        limits = limits_for_upload(limits, request.body, rules) if route.is_form else limits
        slots = without_stored_files(request.slots, rules, limits)
        can_join = not rules.route.unjoinable(as_dict(plan.body.get("extra_body")) | plan.body)
        plan.audio = await preparer.prepare(slots, clips, limits, exchange.lease, can_join=can_join)
        add_references(plan.audio, request.slots, rules)
        plan.changes += plan.audio.changes
    is_cut = plan.audio.long is not None
    plan.guard = guard_for(request, route, target, options, exchange.intent, is_cut=is_cut)
    # From the upstream's complete replies. An upload is relayed until it loops.
    is_built = is_cut or (plan.guard == "repair" and not route.is_form)
    if route.is_form and not translation:
        plan.edit(*fields_for_backend(plan.body, rules, is_cut=is_built))
    plan.edit(*adapt(plan.body, rules, strict=strict, seconds=exchange.audio_seconds))

    if plan.audio.long and (obstacle := rules.route.unjoinable(plan.body)):
        raise cannot_join(obstacle, plan.audio.long.clip.slot.place)
    plan.is_joined = is_built or translation is not None or (route.is_form and _is_rebuilt(plan))
    _choose_streaming(plan)
    return plan


def _is_rebuilt(plan: Plan) -> bool:
    """Is an upload's backend asked for another format, or for segments that it cannot stream?"""
    wanted = response_format(plan.request.body)
    builds_stream = plan.request.stream and "stream" not in plan.body
    return response_format(plan.body) != wanted or (builds_stream and has_segments(wanted))


def _rules(target: Target, route: Route) -> Rules:
    upstream = target.upstream
    rules = upstream.provider.rules(route.name, target.name or "", upstream.address.bases[0])
    if rules is None:
        raise BadRequest(
            f"Provider '{upstream.provider.name}' has no route {route.path}. {route.absent_advice}",
            param="model",
            code="route_not_supported",
        )
    return rules


def _choose_streaming(plan: Plan) -> None:
    """Chunks are not streamed, so that one which breaks off can be retried on its own."""
    body, rules, request = plan.body, plan.rules, plan.request
    if rules.route.is_form:
        if request.stream and "stream" in body and rules.allows("stream_include_usage"):
            body["stream_include_usage"] = "true"
            plan.hides_usage = not plan.route.wants_usage(request.body)
        return
    streams = request.stream and not plan.is_joined
    if rules.stream_only:
        if not request.stream:
            plan.changes.append("changed:stream")
        streams = body["stream"] = True
    if streams and rules.stream_usage:
        body["stream_options"] = {**as_dict(body.get("stream_options")), "include_usage": True}
        plan.hides_usage = not plan.route.wants_usage(request.body)
    elif plan.is_joined and not streams:
        body.pop("stream", None)
        body.pop("stream_options", None)
