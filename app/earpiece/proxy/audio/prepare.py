"""Makes a request's clips into what one backend takes, and lists each change."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial

from earpiece.audio.decoders import Chunk, Cutting, Decoders
from earpiece.audio.headers import RATE
from earpiece.errors import BadAudio
from earpiece.proxy.audio.limits import Action, AudioLimits, cannot_join, wav_bytes
from earpiece.proxy.audio.read import BASE64_GROWTH, Clip, Clips, check_decoded, decoded_room
from earpiece.proxy.budget import Lease, offload
from earpiece.settings.model import MIN_CHUNK_SECONDS
from earpiece.wire.body import Json
from earpiece.wire.request.content import AudioBytes
from earpiece.wire.request.shapes import CACHE_BREAKPOINT, AudioPart, Slot, format_of_url, naming

_LEAST_CHUNK_BYTES = wav_bytes(60)


@dataclass(slots=True)
class LongClip:
    """A clip that is longer than the model hears. It is cut as it is decoded."""

    clip: Clip
    chunk_seconds: float
    limits: AudioLimits
    cutter: Callable[..., Cutting]  # `Decoders.cut`, on the request's account
    most_in_flight: int = 1  # the chunks that fit in the request's memory at once

    async def cut(self) -> Cutting:
        clip, limits = self.clip, self.limits
        vad = limits.vad and not clip.is_ablated
        return self.cutter(
            clip.content, limit=self.chunk_seconds, cut=limits.cut, info=clip.info, vad=vad
        )

    def part_for(self, chunk: Chunk) -> tuple[AudioPart | None, list[str]]:
        """Returns the part to send, and the changes. A model would invent words for silence."""
        if chunk.silent and not (self.clip.is_ablated or self.limits.sends_silence):
            return None, ["skipped:silent_chunk"]
        if not chunk.speech:
            return None, ["skipped:no_speech"]
        is_over = self.limits.is_over(chunk.seconds, len(chunk.wav))
        changes = ["unchecked:over_limit"] if is_over else []
        return AudioPart(AudioBytes.of(chunk.wav), "wav"), changes

    async def encode(self, part: AudioPart) -> None:
        """Puts base64 in the samples' place, so that only one is held while the model works."""
        if self.limits.as_base64 and part.content:
            part.content = await offload(part.content.size, part.content.as_base64)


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

    def add(self, slot: Slot, part: AudioPart) -> None:
        """Fills a slot. The part keeps the other keys of the client's part.

        Given a `uuid` that it has seen, vLLM answers about the audio that it cached under it.
        """
        extras = {name: value for name, value in slot.extras.items() if name != CACHE_BREAKPOINT}
        if slot.source.kind != "uuid" and extras.pop("uuid", None):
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
        cut = partial(self._decoders.cut, owner=lease.owner)
        audio = PreparedAudio(clips, cut=cut)
        if limits.vad:
            self._decoders.vad_model()  # if that is missing, say so whatever the clips are
        can_skip = limits.vad and limits.mode == "join" and can_join and len(slots) == 1
        actions = {slot: _action_for(clips[slot], limits) for slot in slots if slot in clips}
        to_cut = [clips[slot] for slot, action in actions.items() if action is Action.CUT]
        has_later_clip = to_cut and to_cut[-1].slot is not slots[-1]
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
                if actions[slot] is Action.CUT:
                    continue
                if can_skip and await self._lacks_speech(clip, lease):
                    # As a long clip of one chunk, it is skipped, and gets an empty reply.
                    seconds = max(MIN_CHUNK_SECONDS, clip.info.seconds + 1)
                    audio.long = LongClip(clip, seconds, limits, cut)
                else:
                    await _add_whole(audio, clip, actions[slot], limits, lease)
        # Where the room left would make chunks too short to hear, a little more is taken.
        room = max((decoded_room(lease) - held) / (1 + BASE64_GROWTH), _LEAST_CHUNK_BYTES)
        await _add_long(audio, to_cut, slots, limits, room, lease)
        for slot in slots:
            if CACHE_BREAKPOINT in slot.extras:
                _place_breakpoint(audio, slot, limits)
        if limits.rules.max_request_bytes and audio.size > limits.rules.max_request_bytes:
            audio.changes.append("unchecked:over_limit")
        filled = [slot for slot, parts in audio.parts.items() for _ in parts]
        limits.check_clip_count(filled + ([audio.long.clip.slot] if audio.long else []))
        return audio

    async def _lacks_speech(self, clip: Clip, lease: Lease) -> bool:
        if clip.is_ablated:
            return False
        return not await self._decoders.has_speech(clip.content, owner=lease.owner, info=clip.info)


async def _add_whole(
    audio: PreparedAudio, clip: Clip, action: Action, limits: AudioLimits, lease: Lease
) -> None:
    content, format = clip.content, clip.info.format
    if action is Action.CONVERT:
        await lease.grow(wav_bytes(clip.info.seconds))
        assert audio.cut
        async with aclosing(audio.cut(content, limit=None, cut=limits.cut, info=clip.info)) as one:
            content, format = AudioBytes.of((await anext(one)).wav), "wav"
        audio.changes += _conversion(clip) or ([] if clip.info.edit else ["converted:wav>wav"])
    if limits.is_over(clip.info.seconds, content.size):
        audio.changes.append("unchecked:over_limit")
    if limits.as_base64 and not content.is_base64:  # once, and not for each chunk or retry
        await lease.grow(round(content.size * BASE64_GROWTH))
        content = await offload(content.size, content.as_base64)
    audio.add(clip.slot, AudioPart(content, format))


async def _add_long(
    audio: PreparedAudio,
    clips: list[Clip],
    slots: list[Slot],
    limits: AudioLimits,
    room: float,
    lease: Lease,
) -> None:
    """`room` is the bytes that the chunks in flight may have together."""
    if limits.mode == "join" and len(clips) > 1:
        raise cannot_join("two long clips", clips[1].slot.place)
    seconds, count = limits.chunk_seconds(audio.size, room), 0
    for clip in clips:
        audio.changes += _conversion(clip) + ([] if clip.is_split else [f"cut:{limits.cut}"])
        if "uuid" in clip.slot.extras:  # vLLM would answer every chunk from the first's audio
            audio.changes.append("dropped:uuid")
        assert audio.cut
        long = LongClip(clip, seconds, limits, audio.cut, max(1, int(room / wav_bytes(seconds))))
        if limits.mode == "join":
            audio.long = long
        else:
            count += await _add_as_parts(audio, long, slots, lease)
    if not audio.long:
        audio.chunks = count or 1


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
    """Passes on a part whose audio only the backend can get, if the user allows that."""
    source = slot.source
    limits.check_served(slot)
    limits.check_unmeasured(source)
    if source.kind == "url":
        audio.changes.append("unchecked:audio_url")
        part = AudioPart(None, format_of_url(source.address), source.address)
    else:
        audio.changes.append(f"unchecked:{source.kind}")
        part = AudioPart(None, "wav", as_sent=source.part)
    audio.add(slot, part)


def _place_breakpoint(audio: PreparedAudio, slot: Slot, limits: AudioLimits) -> None:
    """A cache breakpoint marks the end of a prompt's prefix, so it goes on a clip's last part."""
    if slot in audio.parts and limits.rules.keeps_cache_breakpoint:
        audio.parts[slot][-1].extras[CACHE_BREAKPOINT] = slot.extras[CACHE_BREAKPOINT]
    else:
        audio.changes.append(f"dropped:{CACHE_BREAKPOINT}")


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
                if part:
                    await long.encode(part)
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
    converted = [] if info.format == "wav" and info.plain else [f"converted:{info.format}>wav"]
    resampled = [f"resampled:{info.sample_rate}>{RATE}"] if info.sample_rate != RATE else []
    downmixed = [f"downmixed:{info.channels}>1"] if info.channels > 1 else []
    return [*converted, *resampled, *downmixed, *info.repairs]
