"""The first half of a request's way: its options, its body and its audio."""

from earpiece.audio.headers import sniff
from earpiece.capture.writer import CaptureWriter
from earpiece.errors import TooLarge
from earpiece.proxy.audio.read import ClipReader, Clips, edited
from earpiece.proxy.budget import Lease, offload
from earpiece.proxy.exchange import Client, Exchange
from earpiece.routes.base import Body, Route
from earpiece.settings import Settings
from earpiece.wire.body import count_values
from earpiece.wire.conversation import read_conversation
from earpiece.wire.request import Request
from earpiece.wire.request.intent import intent_of, intent_of_type
from earpiece.wire.request.options import UrlOptions, apply_options, check_label, from_headers
from earpiece.wire.request.sampling import read_sampling, scores_its_prompt

_BYTES_PER_VALUE = 80  # a parsed `{}` with its place in a list; a number takes half of that
_SMALL_BYTES = 1 << 14  # too few values to count against memory


async def _parse(
    body: Body, raw: bytes | bytearray, content_type: str, lease: Lease, settings: Settings
) -> Request:
    worth_counting = min(_SMALL_BYTES, settings.max_json_values)
    if len(raw) <= worth_counting:
        return body.parse(raw, content_type, settings.max_json_depth)
    if len(as_json := body.json_in(raw, content_type)) > worth_counting:
        await _make_room(as_json, lease, settings.max_json_values)
    request = await offload(len(raw), body.parse, raw, content_type, settings.max_json_depth)
    for name in body.json_fields(request.body):
        text = request.body.get(name)
        if isinstance(text, str) and len(text) > worth_counting and text.lstrip()[:1] in "[{":
            await _make_room(text.encode(errors="replace"), lease, settings.max_json_values)
    return request


async def _make_room(text: bytes | bytearray, lease: Lease, limit: int) -> None:
    values = await offload(len(text), count_values, text, limit)
    if values > limit:
        raise TooLarge(
            f"The body holds more than {limit:,} JSON values. Send it in several requests, "
            "or raise max_json_values.",
            code="too_many_values",
        )
    await lease.grow(values * _BYTES_PER_VALUE)


class RequestReader:
    """Reads a request step by step, and writes what it learns to the exchange."""

    def __init__(self, settings: Settings, clips: ClipReader, captures: CaptureWriter) -> None:
        self._settings, self._clips, self._captures = settings, clips, captures

    def read_head(self, exchange: Exchange, in_url: UrlOptions) -> None:
        """A header's option wins over the URL's."""
        options, max_length = exchange.options, self._settings.max_label_length
        try:
            if in_url.labels or in_url.listed or in_url.query:
                in_url.apply(options, max_length)
        finally:  # a header may name the run that the refusal belongs in
            if in_headers := from_headers(exchange.headers):
                apply_options(options, in_headers, max_length)
        exchange.lease.owner = (exchange.who.key or "", options.run)

    async def read_body(self, client: Client, exchange: Exchange, in_url: UrlOptions) -> Request:
        raw, lease = await client.read_body(exchange.lease), exchange.lease
        content_type = exchange.headers.get("content-type", "")
        request = await _parse(exchange.route.body, raw, content_type, lease, self._settings)
        if in_url.model:
            request.body["model"] = in_url.model
        await self.read_fields(exchange, request, len(raw))
        return request

    async def read_fields(self, exchange: Exchange, request: Request, size: int | None) -> None:
        """The body's options are applied last, so they win.

        `size` is the request's bytes, which a capture needs room for. With None it is not captured.
        """
        settings, options, route = self._settings, exchange.options, exchange.route
        if (given := request.take_options()) is not None:
            apply_options(options, given, settings.max_label_length)
            exchange.lease.owner = (exchange.who.key or "", options.run)
        if isinstance(model := request.body.get("model"), str) and model:
            exchange.model = check_label(model, "model", settings.max_label_length)
        if size is not None and self._captures.wanted(options.capture) and route.is_recorded:
            if options.capture:
                await self._captures.promise_room(exchange.id, exchange.who.key, size)
            exchange.captured = request, {}
        await offload(exchange.lease.held, route.body.check, request.body)
        exchange.stream, exchange.seed = route.reply.is_streamed(request), request.seed

    async def read_audio(self, exchange: Exchange, request: Request, clips: Clips | None) -> Clips:
        """Finds and reads the request's clips, unless they are given."""
        route, lease = exchange.route.dry_run_of or exchange.route, exchange.lease
        ablate = exchange.options.ablate
        try:
            if clips is None:
                slots = await offload(lease.held, route.body.find_audio, request, sniff)
                request.slots = slots
                clips = await self._clips.read(slots, lease, ablate) if slots else {}
        finally:  # a task whose audio is refused is still a task of its run
            await offload(lease.held, _identify, exchange, request, route)
        if clips:
            exchange.captured = exchange.captured and (request, clips)
        if request.slots and (clips := edited(request.slots, clips, exchange.options)):
            exchange.audio_seconds = round(sum(clip.info.seconds for clip in clips.values()), 3)
        return clips


def _identify(exchange: Exchange, request: Request, route: Route) -> None:
    """Notes what ties the request to its task, to its earlier turns and to a harness's output."""
    options, body = exchange.options, request.body
    exchange.task = options.task or request.digest(route.name)
    if route.intent is None:
        exchange.intent = intent_of(request, options)
    else:  # a model may translate what is uploaded for a transcript
        is_translation = intent_of_type(options.task_type) == "translation"
        exchange.intent = "translation" if is_translation else route.intent
    exchange.audio_digest = request.audio_digest
    labels = f"{exchange.model}\0{options.task}\0{options.repeat}"
    exchange.conversation = read_conversation(body, labels)
    exchange.sampling, exchange.loglikelihood = read_sampling(body), scores_its_prompt(body)
