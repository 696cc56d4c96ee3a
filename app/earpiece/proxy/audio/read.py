"""Reads and measures a request's clips. This is done once, whichever backend will hear them."""

import math
from dataclasses import dataclass, replace

from earpiece.audio.ablation import Ablation, replacement_clip
from earpiece.audio.decoders import Decoders
from earpiece.audio.errors import no_channel
from earpiece.audio.headers import AudioInfo, Edit, repair_wav
from earpiece.audio.raw import is_headerless, wrap_raw
from earpiece.audio.sources import Fetcher, Reserve, read_file
from earpiece.errors import BadAudio, BadRequest, TooLarge
from earpiece.proxy.audio.limits import wav_bytes
from earpiece.proxy.budget import Lease, offload
from earpiece.settings import Settings
from earpiece.wire.reply.dialogue import SPEAKERS
from earpiece.wire.request.content import AudioBytes
from earpiece.wire.request.options import Options
from earpiece.wire.request.shapes import AudioSource, RawFormat, Slot, naming

# One request's decoded audio may take this share of a worker's memory pool; see docs/limits.md.
_SHARE = 3 / 4
_LEAST_BYTES = 8 << 20  # so that a small pool still serves short clips
BASE64_GROWTH = 4 / 3
# Clips up to this length are measured by decoding all of them; longer ones by counting packets.
_EXACT_SECONDS = 35
_FETCH_SLACK = 1 << 16  # a download reserves a little more than has arrived


def decoded_room(lease: Lease) -> float:
    """The bytes of decoded audio, and of its base64, that one request may hold."""
    return max(_LEAST_BYTES, _SHARE * lease.budget.capacity)


def check_decoded(size: float, lease: Lease) -> None:
    """Call it before anything is decoded, with all that the request would then hold."""
    if size > (room := decoded_room(lease)):
        raise TooLarge(
            f"Decoded, the request's audio would take {math.ceil(size / 2**20):,} MiB, and one "
            f"request may take {room / 2**20:,.0f}. Send fewer or shorter clips, or raise "
            "`max_inflight_mb`."
        )


@dataclass(slots=True)
class Clip:
    """One piece of audio from a request, read and measured."""

    slot: Slot
    content: AudioBytes
    info: AudioInfo
    changes: list[str]
    is_ablated: bool = False  # silence or noise has taken its place, and all of that is sent

    @property
    def is_split(self) -> bool:
        return bool(self.info.edit and self.info.edit.split)


Clips = dict[Slot, Clip]


def edited(slots: list[Slot], clips: Clips, options: Options) -> Clips:
    """Returns the clips as `channels` and `perturb` have them heard. Nothing is decoded yet."""
    if not (option := changes_sound(options)):
        return clips
    heard = {}
    for slot in slots:
        with naming(slot.place):
            if (clip := clips.get(slot)) is None:
                raise BadAudio(
                    f"`{option}` needs each clip's audio, and the gateway cannot read this clip. "
                    "Send the audio as base64, or add its URL's host to audio_hosts."
                )
            heard[slot] = clip if clip.info.edit else _edited(clip, options)
    return heard


def changes_sound(options: Options) -> str | None:
    """Names an option under which a model must not hear the audio as it came."""
    if options.ablate or options.perturb:
        return "ablate" if options.ablate else "perturb"
    return None if options.channels in (None, "mix") else "channels"


def _edited(clip: Clip, options: Options) -> Clip:
    info, changes, edit = clip.info, list(clip.changes), Edit()
    channels = None if clip.is_ablated else options.channels  # what replaces a clip is mono
    if channels == "split":
        if info.channels > len(SPEAKERS):
            raise BadAudio(
                f"The audio has {info.channels} channels, and `channels: split` takes "
                f"{len(SPEAKERS)}. Ask for each by its number."
            )
        edit = Edit(split=info.channels)
        changes.append("split:channels")
    elif isinstance(channels, int):
        if channels >= info.channels:
            raise no_channel(channels, info.channels)
        edit = Edit(channel=channels)
        changes.append("selected:channel")
    if edit != Edit():  # no channels are mixed
        repairs = tuple(repair for repair in info.repairs if repair != "repaired:phase")
        info = replace(info, channels=1, repairs=repairs)
    if options.perturb:
        edit = edit.with_perturbation(options.perturb, clip.content.digest)
        changes.append(f"perturbed:{options.perturb.partition(':')[0]}")
    if changes == clip.changes:
        return clip
    info = replace(info, seconds=info.seconds / edit.speed, edit=edit)
    return replace(clip, info=info, changes=changes)


class ClipReader:
    """Gets each clip's bytes from wherever the request says they are, and measures them."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._fetcher = Fetcher(settings)
        self.decoders = Decoders(settings)

    async def close(self) -> None:
        await self._fetcher.close()
        await self.decoders.close()

    async def read(self, slots: list[Slot], lease: Lease, ablate: Ablation | None = None) -> Clips:
        """A slot is left out if only a backend can get its audio: by a URL, or by a reference."""
        if len(slots) > self._settings.max_clips:
            raise BadRequest(
                f"The request has {len(slots)} clips, and max_clips is {self._settings.max_clips}. "
                "Send fewer, or raise that setting.",
                param=slots[self._settings.max_clips].place,
                code="too_many_clips",
            )
        clips, reserve = {}, self._reserve_for_files(lease)
        for slot in slots:
            with naming(slot.place):
                if content := await self._content(slot.source, reserve):
                    slot.digest = content.digest
                    clips[slot] = await self._measure(slot, content, lease)
        if not ablate:
            return clips
        check_decoded(sum(wav_bytes(clip.info.seconds) for clip in clips.values()), lease)
        return {slot: await self._replace(clip, ablate, lease) for slot, clip in clips.items()}

    def _reserve_for_files(self, lease: Lease) -> Reserve:
        """The files that a request names may together be as large as a body."""
        most_mb, taken = self._settings.max_body_mb, 0

        async def reserve(size: int) -> None:
            nonlocal taken
            if (taken := taken + size) > most_mb * 2**20 + _FETCH_SLACK:
                raise TooLarge(
                    f"The request's audio files are together larger than {most_mb:g} MiB. Send "
                    "fewer, or raise `max_body_mb`."
                )
            await lease.grow(size)

        return reserve

    async def _content(self, source: AudioSource, reserve: Reserve) -> AudioBytes | None:
        if source.kind == "base64":
            return await offload(len(source.data), AudioBytes.from_base64, source.data)
        if source.kind == "bytes":
            return await offload(len(source.data), AudioBytes.of, source.data)
        if source.kind == "path":
            data = await read_file(source.address, self._settings, reserve)
        elif source.kind == "url" and self._fetcher.allows(source.address):
            data = await self._fetcher.fetch(source.address, reserve)
        else:
            return None
        return await offload(len(data), AudioBytes.of, data)

    async def _measure(self, slot: Slot, content: AudioBytes, lease: Lease) -> Clip:
        changes = []
        if (raw := slot.source.raw) and is_headerless(content.head):
            await lease.grow(2 * content.size)  # G.711 has one byte for each sample
            content = await offload(content.size, _wrap, content, raw)
            changes.append(f"converted:{raw.encoding}>wav")
        info = await self._inspect(content, lease)
        if info.misstated:
            await lease.grow(content.size)
            content = await offload(content.size, _repair, content)
            info = await self._inspect(content, lease)
            changes.append("repaired:wav")
        return Clip(slot, content, info, changes)

    async def _replace(self, clip: Clip, kind: Ablation, lease: Lease) -> Clip:
        seconds, size = clip.info.seconds, wav_bytes(clip.info.seconds)
        await lease.grow(size)
        wav = await offload(size, replacement_clip, kind, seconds, clip.content.digest)
        content = await offload(size, AudioBytes.of, wav)
        info = await self._inspect(content, lease)
        return Clip(clip.slot, content, info, [f"ablated:{kind}"], is_ablated=True)

    async def _inspect(self, content: AudioBytes, lease: Lease) -> AudioInfo:
        return await self.decoders.inspect(content, exact_up_to=_EXACT_SECONDS, owner=lease.owner)


def _repair(content: AudioBytes) -> AudioBytes:
    return AudioBytes.of(repair_wav(content.raw()))


def _wrap(content: AudioBytes, format: RawFormat) -> AudioBytes:
    return AudioBytes.of(wrap_raw(content.raw(), format))
