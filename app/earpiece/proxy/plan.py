"""Works out what one backend is sent for a request: its route, its audio, then its parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from earpiece.errors import BadRequest, TooLarge
from earpiece.providers.model import Rules
from earpiece.providers.parameters import adapt
from earpiece.proxy.answers.transform import ReplyTransform
from earpiece.proxy.audio.limits import AudioLimits, audio_limits, cannot_join
from earpiece.proxy.audio.prepare import AudioPreparer, PreparedAudio
from earpiece.proxy.audio.read import Clips
from earpiece.proxy.exchange import Exchange
from earpiece.proxy.loops.guard import guard_for
from earpiece.proxy.routing import Target
from earpiece.proxy.translations import translation_for
from earpiece.records import Intent
from earpiece.routes import Route
from earpiece.settings import Guard
from earpiece.wire.body import Json, as_dict, write_body
from earpiece.wire.reply.transcripts import DIARIZED
from earpiece.wire.request import Request

_LEAST_FILE_BYTES = 1_000_000
# Asked for times, Whisper leaves out speech near the end of its 30 s, as if more were to follow.
_PACK_SECONDS = 25


@dataclass(slots=True)
class Plan:
    """What will be sent to one backend for a request, and what is done with the reply."""

    request: Request  # the client's, or the chat request that stands in for a Responses request
    route: Route  # the request's. After a translation, `rules.route` is another.
    target: Target
    rules: Rules
    body: Json  # adapted to the backend, with slots where the audio goes
    translate_reply: Callable[[Json], Json] | None = None  # from `rules.route` to `route`
    audio: PreparedAudio = field(default_factory=PreparedAudio)
    changes: list[str] = field(default_factory=list)
    transform: ReplyTransform | None = None
    guard: Guard = "off"
    is_joined: bool = False  # the gateway builds the reply, in place of relaying the upstream's
    first_reply: Json | None = None  # a relayed reply that looped, and is to be repaired
    may_send_now: bool = False  # no later step reads or rewrites what the relay yields
    is_split: bool = False  # each channel of its clip is transcribed apart
    hides_usage: bool = False  # the gateway asked for usage, for its record; the client did not

    def edit(self, body: Json, changes: list[str]) -> None:
        self.body = body
        self.changes += changes


async def make_plan(
    exchange: Exchange, request: Request, clips: Clips, target: Target, preparer: AudioPreparer
) -> Plan:
    route, options = exchange.route.dry_run_of or exchange.route, exchange.options
    strict = bool(target.settings.strict if options.strict is None else options.strict)
    is_split = bool(clips) and any(clips[slot].is_split for slot in request.slots if slot in clips)
    plan = _translated(route, request, target, strict, is_split)
    route, request, rules, plan.is_split = plan.route, plan.request, plan.rules, is_split
    if request.slots:
        limits = audio_limits(request.slots, rules, target, options, exchange.intent)
        limits = _for_request(limits, plan)
        fields = as_dict(plan.body.get("extra_body")) | plan.body
        if is_split:
            limits = _for_split(limits, plan, fields, exchange.intent)
        can_join = not rules.route.reply.unjoinable(fields)
        plan.audio = await preparer.prepare(
            request.slots, clips, limits, exchange.lease, can_join=can_join
        )
        plan.changes += plan.audio.changes
    is_cut = plan.audio.long is not None
    plan.guard = guard_for(request, route, target, options, exchange.intent, is_cut=is_cut)
    if is_split:
        plan.edit(*rules.route.reply.fields_for_times(plan.body, rules))
    elif not plan.translate_reply:
        plan.edit(*route.reply.fields_for(plan.body, rules, is_cut=is_cut))
    plan.edit(*adapt(plan.body, rules, strict=strict, seconds=exchange.audio_seconds))

    if plan.audio.long and (obstacle := rules.route.reply.unjoinable(plan.body)):
        raise cannot_join(obstacle, plan.audio.long.clip.slot.place)
    plan.is_joined = (
        is_cut
        or plan.translate_reply is not None
        or route.reply.is_rebuilt(request, plan.body, plan.guard)
    )
    _choose_streaming(plan)
    return plan


def _translated(
    route: Route, request: Request, target: Target, strict: bool, is_split: bool
) -> Plan:
    """Starts a plan, on the route that the backend is to be called on."""
    body = request.body if target.name is None else {**request.body, "model": target.name}
    changes: list[str] = []
    if is_split and route.reply.transcript_format(body) == DIARIZED:  # no model need tell speakers
        body = body | {"response_format": "verbose_json"}
    while translation := translation_for(route, request, target):
        rules = _rules(target, translation.to)
        body, made = translation.request(route, request, body, rules, strict)
        changes += made
        if not translation.stand_in:
            return Plan(request, route, target, rules, body, translation.reply, changes=changes)
        route, request = translation.to, translation.stand_in(request, body)
    return Plan(request, route, target, _rules(target, route), body, changes=changes)


def _rules(target: Target, route: Route) -> Rules:
    if (rules := target.rules(route)) is None:
        provider, advice = target.upstream.provider.name, route.reply.absent_advice
        raise BadRequest(
            f"Provider '{provider}' has no route {route.path}. {advice}",
            param="model",
            code="route_not_supported",
        )
    return rules


def _for_request(limits: AudioLimits, plan: Plan) -> AudioLimits:
    """Shortens the chunks of a model whose times are estimated, and leaves room for voices."""
    asked, rules = plan.request.body, plan.rules
    longest = plan.route.reply.longest_chunk(asked, has_times=rules.route.reply.gives_times(rules))
    if limits.mode == "join" and longest < limits.seconds:
        limits = replace(limits, seconds=longest)
    samples = plan.route.body.voice_samples(asked, rules)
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


def _for_split(limits: AudioLimits, plan: Plan, fields: Json, intent: Intent | None) -> AudioLimits:
    """Refuses a request whose reply cannot be a dialogue."""
    is_joined = limits.mode == "join" or plan.target.settings.audio_via == "transcriptions"
    if len(plan.request.slots) > 1:
        fault = "takes one clip. Send each in a request of its own"
    elif obstacle := plan.rules.route.reply.unjoinable(fields):
        fault = f"cannot be used with {obstacle}. Ask for one channel by its number"
    elif fields.get("n") not in (None, 1, "1"):
        fault = "gives one transcript. Leave 'n' out"
    elif intent == "answer" and not is_joined:
        fault = (
            "gives a transcript, and this request seems to ask a question. Set task_type to 'asr', "
            "or give the model a `transcriber`, whose dialogue it then reads"
        )
    else:
        return replace(limits, mode="join", seconds=min(limits.seconds, _PACK_SECONDS))
    raise BadRequest(f"`channels: split` {fault}.", param="earpiece.channels")


def _choose_streaming(plan: Plan) -> None:
    rules, reply = plan.rules, plan.rules.route.reply
    reply.set_stream(plan.body, rules, is_joined=plan.is_joined)
    if rules.stream_only and not plan.request.stream and plan.body.get("stream") is True:
        plan.changes.append("changed:stream")
    if reply.ask_for_usage(plan.body, rules):
        plan.hides_usage = not plan.route.reply.wants_usage(plan.request.body)
