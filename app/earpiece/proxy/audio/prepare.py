"""Makes a request's clips into what one backend takes, and lists each change."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial

from earpiece.audio.decoders import Chunk, Cutting, Decoders
from earpiece.audio.fairness import Owner
from earpiece.audio.headers import RATE
from earpiece.errors import BadAudio
from earpiece.proxy.audio.limits import Action, AudioLimits, cannot_join, wav_bytes
from earpiece.proxy.audio.read import BASE64_GROWTH, Clip, Clips, check_decoded, decoded_room
from earpiece.proxy.budget import Lease, offload
from earpiece.settings import MIN_CHUNK_SECONDS
from earpiece.wire.body import Json
from earpiece.wire.request.content import AudioBytes
from earpiece.wire.request.shapes import AudioPart, Slot, format_of_url, naming

_WITH_BASE64 = 1 + BASE64_GROWTH
_LEAST_CHUNK_BYTES = wav_bytes(60)


@dataclass(slots=True)
class LongClip:
    """A clip that is longer than the model hears. It is cut as it is decoded."""

    clip: Clip
    chunk_seconds: float
    limits: AudioLimits
    decoders: Decoders
    owner: Owner
    most_in_flight: int = 1  # the chunks that fit in the request's memory at once

    async def cut(self) -> Cutting:
        clip, limits = self.clip, self.limits
        return self.decoders.cut(
            clip.content,
            limit=self.chunk_seconds,
            cut=limits.cut,
            owner=self.owner,
            info=clip.info,
            vad=limits.vad and not clip.is_ablated,
        )

    def part_for(self, chunk: Chunk) -> tuple[AudioPart | None, list[str]]:
        """Returns the part to send, and the changes. A model would invent words for silence."""
        if chunk.silent and not (self.clip.is_ablated or self.limits.sends_silence):
            return None, ["skipped:silent_chunk"]
        if not chunk.speech:
            return None, ["skipped:no_speech"]
        is_over = self.limits.is_over(chunk.end - chunk.start, len(chunk.wav))
        return AudioPart(AudioBytes.of(chunk.wav), "wav"), ["unchecked:over_limit"] * is_over


@dataclass(slots=True)
class PreparedAudio:
    """A request's audio, ready for one backend."""

    clips: Clips = field(default_factory=dict)  # as they were read
    parts: dict[Slot, list[AudioPart]] = field(default_factory=dict)
    long: LongClip | None = None  # the clip whose chunks each get a request of their own
    chunks: int | None = None  # not yet known if there is such a clip
    changes: list[str] = field(default_factory=list)
    part_spans: list[Json] = field(default_factory=list)  # where clips were cut into parts
    cut: Callable[..., Cutting] | None = None  # `Decoders.cut`, on this request's account

    @property
    def size(self) -> int:
        """The bytes of all the parts."""
        return sum(p.content.size for some in self.parts.values() for p in some if p.content)

    def add(self, slot: Slot, part: AudioPart, *, keeps_uuid: bool) -> None:
        """Fills a slot. The part keeps the other keys of the client's part.

        Given a `uuid` that it has seen, vLLM answers about the audio that it cached under it.
        """
        extras = dict(slot.extras)
        if not keeps_uuid and extras.pop("uuid", None):
            self.changes.append("dropped:uuid")
        part.extras, self.parts[slot] = extras, [part]


class AudioPreparer:
    """Keeps, converts or cuts each clip of a request, as a backend's limits require."""

    def __init__(self, decoders: Decoders) -> None:
        self._decoders = decoders

    async def prepare(
        self,
        slots: list[Slot],
        clips: Clips,
        limits: AudioLimits,
        lease: Lease,
        can_join: bool = True,
    ) -> PreparedAudio:
        """`can_join`: the gateway could build this request's reply from the replies to chunks."""
        audio, to_cut = PreparedAudio(clips, cut=partial(self._decoders.cut, owner=lease.owner)), []
        if limits.vad:
            await self._decoders.vad_model()  # if that is missing, say so whatever the clips are
        can_skip = limits.vad and limits.mode == "join" and can_join and len(slots) == 1
        actions = {slot: _action_for(clips[slot], limits) for slot in slots if slot in clips}
        has_later_clip = Action.CUT in actions.values() and actions.get(slots[-1]) is not Action.CUT
        if has_later_clip and limits.mode == "join" and not limits.is_mode_set:
            limits = replace(limits, mode="parts")  # or every chunk's answer would hold that clip
        held = sum(_held_bytes(clips[slot], action, limits) for slot, action in actions.items())
        check_decoded(held, lease)
        for slot in slots:
            with naming(slot.place):
                if (clip := clips.get(slot)) is None:
                    _leave_to_backend(audio, slot, limits)
                    continue
                audio.changes += clip.changes
                if (action := actions[slot]) is Action.CUT:
                    to_cut.append(clip)
                elif can_skip and await self._lacks_speech(clip, lease):
                    # As a long clip of one chunk, it is skipped, and gets an empty reply.
                    seconds = max(MIN_CHUNK_SECONDS, clip.info.seconds + 1)
                    audio.long = LongClip(clip, seconds, limits, self._decoders, lease.owner)
                    return audio
                else:
                    await self._add_whole(audio, clip, action, limits, lease)

        # A little more than the room is taken, where less would make chunks too short to hear.
        room = max((decoded_room(lease) - held) / _WITH_BASE64, _LEAST_CHUNK_BYTES)
        long = [self._long_clip(clip, limits, audio.size, room, lease) for clip in to_cut]
        for clip in to_cut:
            audio.changes += [*_conversion(clip), f"cut:{limits.cut}"]
            if "uuid" in clip.slot.extras:  # vLLM would answer every chunk from the first's audio
                audio.changes.append("dropped:uuid")
        if not long or limits.mode != "join":
            audio.chunks = sum([await _add_as_parts(audio, one, slots, lease) for one in long]) or 1
        elif len(long) > 1:
            raise cannot_join("two long clips", long[1].clip.slot.place)
        else:
            audio.long = long[0]

        if limits.rules.max_request_bytes and audio.size > limits.rules.max_request_bytes:
            audio.changes.append("unchecked:over_limit")
        filled = [slot for slot, parts in audio.parts.items() for _ in parts]
        limits.check_clip_count(filled + ([audio.long.clip.slot] if audio.long else []))
        return audio

    def _long_clip(
        self, clip: Clip, limits: AudioLimits, others_bytes: int, room: float, lease: Lease
    ) -> LongClip:
        """`room` is the bytes that its chunks in flight may have together."""
        seconds = limits.chunk_seconds(others_bytes, room)
        in_flight = max(1, int(room / wav_bytes(seconds)))
        return LongClip(clip, seconds, limits, self._decoders, lease.owner, in_flight)

    async def _add_whole(
        self, audio: PreparedAudio, clip: Clip, action: Action, limits: AudioLimits, lease: Lease
    ) -> None:
        content, format = clip.content, clip.info.format
        if action is Action.CONVERT:
            await lease.grow(wav_bytes(clip.info.seconds))
            whole = self._decoders.cut(
                content, limit=None, cut=limits.cut, owner=lease.owner, info=clip.info
            )
            async with aclosing(whole) as chunks:
                content, format = AudioBytes.of((await anext(chunks)).wav), "wav"
            audio.changes += _conversion(clip) or ["converted:wav>wav"]
        if limits.is_over(clip.info.seconds, content.size):
            audio.changes.append("unchecked:over_limit")
        if limits.as_base64 and not content.is_base64:  # once, and not for each chunk or retry
            await lease.grow(round(content.size * BASE64_GROWTH))
            content = await offload(content.size, content.as_base64)
        audio.add(clip.slot, AudioPart(content, format), keeps_uuid=False)

    async def _lacks_speech(self, clip: Clip, lease: Lease) -> bool:
        if clip.is_ablated:
            return False
        return not await self._decoders.has_speech(clip.content, owner=lease.owner, info=clip.info)


def _action_for(clip: Clip, limits: AudioLimits) -> Action:
    with naming(clip.slot.place):
        return limits.action_for(clip.info, clip.content.size)


def _held_bytes(clip: Clip, action: Action, limits: AudioLimits) -> float:
    """The decoded bytes that a clip holds until its request ends. Joined chunks come and go."""
    wav, base64 = wav_bytes(clip.info.seconds), BASE64_GROWTH if limits.as_base64 else 0
    replacement = wav if clip.is_ablated else 0
    if action is Action.KEEP:
        return replacement * (1 + base64)
    if action is Action.CONVERT:
        return replacement + wav * (1 + base64)
    return replacement if limits.mode == "join" else replacement + wav * base64


def _leave_to_backend(audio: PreparedAudio, slot: Slot, limits: AudioLimits) -> None:
    """Passes on a part whose audio only the backend can get: from its cache, or by a URL."""
    if slot.source.kind == "cached":
        if not limits.rules.keeps_uuid:
            raise BadAudio("The part has a uuid and no audio. Only vLLM can serve that.")
        audio.changes.append("unchecked:uuid")
        part = AudioPart(None, "wav")
    elif limits.rules.takes_urls:
        audio.changes.append("unchecked:audio_url")
        part = AudioPart(None, format_of_url(slot.source.address), slot.source.address)
    else:
        raise BadAudio(
            "This backend takes no audio by URL. Add the URL's host to audio_hosts, so that "
            "the gateway fetches it, or send the audio as base64.",
            code="invalid_audio_url",
        )
    limits.check_unmeasured(slot.source)
    audio.add(slot, part, keeps_uuid=slot.source.kind == "cached")


async def _add_as_parts(
    audio: PreparedAudio, long: LongClip, slots: list[Slot], lease: Lease
) -> int:
    """Fills the clip's slot with its chunks, and returns how many it was cut into."""
    slot, parts = long.clip.slot, []
    await lease.grow(round(wav_bytes(long.clip.info.seconds) * BASE64_GROWTH))
    with naming(slot.place):
        async with aclosing(await long.cut()) as chunks:
            async for chunk in chunks:
                part, changes = long.part_for(chunk)
                if part and part.content:
                    part.content = await offload(part.content.size, part.content.as_base64)
                parts.append(part)
                span = {"start": round(chunk.start, 3), "end": round(chunk.end, 3)}
                audio.part_spans.append(span | {"clip": slots.index(slot)})
                audio.changes += changes
        if not any(parts):
            raise BadAudio("The clip holds no speech that `vad` can find.")
    audio.parts[slot] = [part for part in parts if part]
    return len(parts)


def _conversion(clip: Clip) -> list[str]:
    """Lists the changes that make this clip a 16 kHz mono WAV."""
    info = clip.info
    if info.format != "wav" or not info.plain:
        return [f"converted:{info.format}>wav", *info.repairs]
    resampled = [f"resampled:{info.sample_rate}>{RATE}"] if info.sample_rate != RATE else []
    downmixed = [f"downmixed:{info.channels}>1"] if info.channels > 1 else []
    return [*resampled, *downmixed, *info.repairs]
