"""Works out what one backend is sent for a request: its route, its audio, then its parameters."""

from dataclasses import dataclass, field

from earpiece.errors import BadRequest
from earpiece.providers.parameters import adapt
from earpiece.providers.rules import Rules
from earpiece.proxy.audio.limits import audio_limits, cannot_join
from earpiece.proxy.audio.prepare import AudioPreparer, PreparedAudio
from earpiece.proxy.audio.read import Clips
from earpiece.proxy.exchange import Exchange
from earpiece.proxy.routing import Target
from earpiece.proxy.transform import ReplyTransform
from earpiece.proxy.translations import Translation, translation_for
from earpiece.routes import Route
from earpiece.wire.body import Json, as_dict
from earpiece.wire.reply.transcripts import TEXT_FORMATS, TIMED_FORMATS, response_format
from earpiece.wire.request import Request

# Structured replies from separate chunks cannot be concatenated.
_UNJOINABLE = ("tools", "functions", "structured_outputs", "regex", "ebnf", "grammar")
_STREAM_FIELDS = ("stream", "stream_include_usage", "stream_continuous_usage_stats")


@dataclass(slots=True)
class Plan:
    """What will be sent to one backend for a request, and what is done with the reply."""

    request: Request
    route: Route  # the request's. After a translation, `rules.route` is another.
    target: Target
    rules: Rules
    body: Json  # adapted to the backend, with slots where the audio goes
    translation: Translation | None = None
    audio: PreparedAudio = field(default_factory=PreparedAudio)
    changes: list[str] = field(default_factory=list)
    transform: ReplyTransform | None = None
    is_joined: bool = False  # the gateway builds the reply, in place of relaying the upstream's
    hides_usage: bool = False  # usage was asked for only for the record's sake

    def edit(self, body: Json, changes: list[str]) -> None:
        self.body = body
        self.changes += changes


async def make_plan(
    exchange: Exchange, request: Request, clips: Clips, target: Target, preparer: AudioPreparer
) -> Plan:
    route, options = exchange.route.dry_run_of or exchange.route, exchange.options
    translation = translation_for(route, target.settings)
    rules = _rules(target, translation.to if translation else route)
    strict = bool(target.settings.strict if options.strict is None else options.strict)
    body = request.body if target.name is None else {**request.body, "model": target.name}
    plan = Plan(request, route, target, rules, body, translation)

    if translation:
        plan.edit(*translation.request(request, body, rules, strict))
    if request.slots:
        limits = audio_limits(request.slots, rules, target, options)
        plan.audio = await preparer.prepare(request.slots, clips, limits, exchange.lease)
        plan.changes += plan.audio.changes
    is_cut = plan.audio.long is not None
    if route.is_form:
        _choose_format(plan, is_cut=is_cut)
    plan.edit(*adapt(plan.body, rules, strict=strict))

    if plan.audio.long and not rules.route.is_form:
        _check_joinable(plan, plan.audio.long.clip.slot.place)
    _choose_streaming(plan)
    is_reformatted = route.is_form and response_format(plan.body) != response_format(body)
    plan.is_joined = is_cut or is_reformatted or translation is not None
    return plan


def _rules(target: Target, route: Route) -> Rules:
    upstream = target.upstream
    rules = upstream.provider.rules(route.name, target.name or "", upstream.address.bases[0])
    if rules is None:
        raise BadRequest(
            f"Provider '{upstream.provider.name}' has no route {route.path}. "
            "Use /v1/chat/completions, or a model of another provider.",
            param="model",
            code="route_not_supported",
        )
    return rules


def _choose_format(plan: Plan, *, is_cut: bool) -> None:
    """Asks for a format that the backend has, and from which the client's can be built."""
    rules, fields, wanted = plan.rules, dict(plan.body), response_format(plan.body)
    is_built = wanted not in rules.response_formats or (is_cut and wanted in TEXT_FORMATS)
    if is_built and wanted in (*TEXT_FORMATS, *TIMED_FORMATS):
        is_timed = wanted in TIMED_FORMATS
        has_times = is_timed and "verbose_json" in rules.response_formats
        fields["response_format"] = "verbose_json" if has_times else "json"
        plan.changes.append("changed:response_format")
        if is_timed and not rules.allows("response_format"):  # Mistral gives times when asked so
            fields.setdefault("timestamp_granularities", ["segment"])
    if plan.request.stream and (is_cut or not rules.allows("stream")):
        fields = {name: value for name, value in fields.items() if name not in _STREAM_FIELDS}
    plan.body = fields


def _check_joinable(plan: Plan, place: str) -> None:
    body = plan.body
    if not plan.route.joins_chunks:
        raise cannot_join(f"the route {plan.route.path}", place)
    if name := next((name for name in _UNJOINABLE if body.get(name)), None):
        raise cannot_join(f"'{name}'", place)
    if as_dict(body.get("response_format")).get("type", "text") != "text":
        raise cannot_join("a JSON response format", place)
    if isinstance(body.get("modalities"), list) and "audio" in body["modalities"]:
        raise cannot_join("spoken output", place)


def _choose_streaming(plan: Plan) -> None:
    """Chunks are not streamed, so that one which breaks off can be retried on its own."""
    body, rules, request = plan.body, plan.rules, plan.request
    if rules.route.is_form:
        if request.stream and "stream" in body and rules.allows("stream_include_usage"):
            body["stream_include_usage"] = "true"
            plan.hides_usage = not plan.route.wants_usage(request.body)
        return
    streams = request.stream and not plan.audio.long
    if rules.stream_only:
        if not request.stream:
            plan.changes.append("changed:stream")
        streams = body["stream"] = True
    if streams and rules.stream_usage:
        body["stream_options"] = {**as_dict(body.get("stream_options")), "include_usage": True}
        plan.hides_usage = not plan.route.wants_usage(request.body)
    elif plan.audio.long and not streams:
        body.pop("stream", None)
        body.pop("stream_options", None)
