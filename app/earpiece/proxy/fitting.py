"""Makes a request's clips into what one backend takes, and reports each change."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field

from earpiece.audio.decoders import Chunk, Decoders, Spans
from earpiece.audio.formats.headers import RATE
from earpiece.errors import BadAudio, BadRequest
from earpiece.proxy.clips import Clip
from earpiece.proxy.exchange import Exchange
from earpiece.proxy.limits import Limits, Way, wav_bytes
from earpiece.proxy.offload import offload
from earpiece.wire.body import Json
from earpiece.wire.request.content import AudioBytes
from earpiece.wire.request.parts import AudioPart, format_of_url
from earpiece.wire.request.shapes import Slot, naming

_REMEMBERED_UUIDS = 50_000


@dataclass(slots=True)
class Fitted:
    pieces: dict[Slot, list[AudioPart]] = field(default_factory=dict)
    long: "LongClip | None" = None  # the clip whose chunks each get a request of their own

    @property
    def size(self) -> int:
        """The bytes of the pieces."""
        return sum(p.content.size for some in self.pieces.values() for p in some if p.content)


class LongClip:
    """A clip that is cut as it is decoded."""

    def __init__(
        self, clip: Clip, limits: Limits, others_bytes: int, decoders: Decoders, exchange: Exchange
    ) -> None:
        self.clip, self.seconds = clip, limits.chunk_seconds(others_bytes)
        self._limits, self._decoders, self._attempt = limits, decoders, exchange.attempt
        self._attempt.report(*_conversion(clip), f"cut:{limits.cut}")
        if "uuid" in clip.slot.extras:  # vLLM would answer every chunk from the first one's audio
            self._attempt.report("dropped:uuid")

    async def chunks(
        self, on_spans: Callable[[Spans], object] | None = None
    ) -> AsyncGenerator[tuple[Chunk, AudioPart | None], None]:
        """Digital silence has no piece: a model would invent words for it."""
        raw, cut = await offload(self.clip.content.size, self.clip.content.raw), self._limits.cut
        chunks = self._decoders.chunks(raw, limit=self.seconds, cut=cut, on_spans=on_spans)
        del raw  # the decoder lets go of it when it is done
        with naming(self.clip.slot.place):
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk, self._piece(chunk)

    def _piece(self, chunk: Chunk) -> AudioPart | None:
        if chunk.silent:
            self._attempt.report("skipped:silent_chunk")
            return None
        if self._limits.is_over(chunk.end - chunk.start, len(chunk.wav)):
            self._attempt.report("unchecked:over_limit")
        return AudioPart(AudioBytes.of(chunk.wav), "wav")


class Fitter:
    def __init__(self, decoders: Decoders) -> None:
        self._decoders = decoders
        self._uuids: dict[int, str] = {}  # from a uuid's hash to the digest of its first audio

    async def fit(
        self, exchange: Exchange, slots: list[Slot], clips: dict[Slot, Clip], limits: Limits
    ) -> Fitted:
        fitted, long = Fitted(), []
        for slot in slots:
            with naming(slot.place):
                clip = clips.get(slot)
                exchange.attempt.report(*(clip.changes if clip else ()))
                if clip is None:
                    fitted.pieces[slot] = [_left_to_backend(exchange, slot, limits)]
                elif (way := limits.way_for(clip.info, clip.content.size)) is Way.CUT:
                    long.append(clip)
                else:
                    fitted.pieces[slot] = [await self._whole(exchange, clip, way, limits)]
        others = fitted.size
        cut = [LongClip(clip, limits, others, self._decoders, exchange) for clip in long]
        if cut and limits.mode == "join":
            fitted.long = _only(cut)
        else:
            counts = [await _as_parts(exchange, one, fitted) for one in cut]
            exchange.attempt.chunks = sum(counts) or 1
        if limits.rules.max_request_bytes and fitted.size > limits.rules.max_request_bytes:
            exchange.attempt.report("unchecked:over_limit")
        return fitted

    async def _whole(self, exchange: Exchange, clip: Clip, way: Way, limits: Limits) -> AudioPart:
        content, format = clip.content, clip.info.format
        if way is Way.CONVERTED:
            await exchange.lease.grow(wav_bytes(clip.info.seconds))
            raw = await offload(content.size, content.raw)
            chunks = self._decoders.chunks(raw, limit=None, cut=limits.cut)
            async with aclosing(chunks):
                content, format = AudioBytes.of((await anext(chunks)).wav), "wav"
            exchange.attempt.report(*_conversion(clip) or ["converted:wav>wav"])
        if limits.is_over(clip.info.seconds, content.size):
            exchange.attempt.report("unchecked:over_limit")
        keeps_uuid = limits.rules.keeps_uuid and not self._is_reused(clip.slot)
        return AudioPart(content, format, extras=_extras(exchange, clip.slot, keeps_uuid))

    def _is_reused(self, slot: Slot) -> bool:
        """Has its uuid stood for other audio? vLLM would then answer about that audio."""
        if "uuid" not in slot.extras or slot.digest is None:
            return False
        if len(self._uuids) >= _REMEMBERED_UUIDS:
            del self._uuids[next(iter(self._uuids))]
        return self._uuids.setdefault(hash(str(slot.extras["uuid"])), slot.digest) != slot.digest


def _left_to_backend(exchange: Exchange, slot: Slot, limits: Limits) -> AudioPart:
    if slot.source.kind == "cached":
        if not limits.rules.keeps_uuid:
            raise BadAudio("The part has a uuid and no audio. Only vLLM can serve that.")
        exchange.attempt.report("unchecked:uuid")
        return AudioPart(None, "wav", extras=slot.extras)
    if not limits.rules.takes_urls:
        raise BadAudio(
            "This backend takes no audio by URL. Add the URL's host to audio_hosts, so that "
            "the gateway fetches it, or send the audio as base64.",
            code="invalid_audio_url",
        )
    exchange.attempt.report("unchecked:audio_url")
    url, extras = slot.source.address, _extras(exchange, slot, limits.rules.keeps_uuid)
    return AudioPart(None, format_of_url(url), url, extras)


async def _as_parts(exchange: Exchange, long: LongClip, fitted: Fitted) -> int:
    """Fills the clip's slot with its chunks, and returns how many it was cut into."""
    slot = long.clip.slot
    await exchange.lease.grow(wav_bytes(long.clip.info.seconds))
    async with aclosing(long.chunks()) as chunks:
        pieces = [piece async for _, piece in chunks]
    fitted.pieces[slot] = [piece for piece in pieces if piece]
    if not fitted.pieces[slot]:
        raise BadAudio(f"{slot.place}: The clip holds only digital silence.", param=slot.place)
    return len(pieces)


def _only(long: list[LongClip]) -> LongClip:
    if len(long) > 1:
        raise cannot_join("two long clips", long[1].clip.slot.place)
    return long[0]


def cannot_join(what: str, param: str) -> BadRequest:
    return BadRequest(
        f"The audio is longer than the model hears, and answers to its chunks cannot be joined "
        f"with {what}. Set long_audio to 'parts' (one request, in consecutive parts), 'whole' "
        "(sent as it is) or 'refuse'.",
        param=param,
        code="audio_too_long",
    )


def _extras(exchange: Exchange, slot: Slot, keeps_uuid: bool) -> Json:
    if keeps_uuid or "uuid" not in slot.extras:
        return slot.extras
    exchange.attempt.report("dropped:uuid")
    return {key: value for key, value in slot.extras.items() if key != "uuid"}


def _conversion(clip: Clip) -> list[str]:
    """What becoming a 16 kHz mono WAV means for this clip."""
    info = clip.info
    if info.format != "wav" or not info.plain:
        return [f"converted:{info.format}>wav"]
    resampled = [f"resampled:{info.sample_rate}>{RATE}"] if info.sample_rate != RATE else []
    return resampled + ([f"downmixed:{info.channels}>1"] if info.channels > 1 else [])
