"""Reads and measures a request's clips. This is done once, whichever backend will hear them."""

from dataclasses import dataclass

from earpiece.audio import errors
from earpiece.audio.decoders import Decoders
from earpiece.audio.formats.headers import AudioInfo, read_wav, repair_wav, wav_header
from earpiece.audio.sources import Fetcher, read_file
from earpiece.errors import BadAudio, BadRequest
from earpiece.proxy.budget import Lease
from earpiece.proxy.offload import offload
from earpiece.settings import Settings
from earpiece.wire.request.content import AudioBytes
from earpiece.wire.request.shapes import Slot, naming
from earpiece.wire.request.sources import AudioSource

# Clips up to this length are measured by decoding all of them; longer ones by counting packets.
_EXACT_SECONDS = 35
# A file's size is not known before it is read, so this share of the budget is reserved for it.
_GUESSED_SHARE = 1 / 16


@dataclass(slots=True)
class Clip:
    """One piece of audio from a request, read and measured."""

    slot: Slot
    content: AudioBytes
    info: AudioInfo
    changes: list[str]


Clips = dict[Slot, Clip]


class ClipReader:
    """Gets each clip's bytes from wherever the request says they are, and measures them."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._fetcher = Fetcher(settings)
        self.decoders = Decoders(settings)

    async def close(self) -> None:
        await self._fetcher.close()
        await self.decoders.close()

    async def read(self, slots: list[Slot], lease: Lease) -> Clips:
        """A slot is left out if only a backend can get its audio: by a URL, or from its cache."""
        if len(slots) > self._settings.max_clips:
            raise BadRequest(
                f"The request has {len(slots)} clips, and max_clips is {self._settings.max_clips}. "
                "Send fewer, or raise that setting.",
                param=slots[self._settings.max_clips].place,
                code="too_many_clips",
            )
        clips = {}
        for slot in slots:
            with naming(slot.place):
                if content := await self._content(slot.source, lease):
                    slot.digest = content.digest
                    clips[slot] = await self._measure(slot, content, lease)
        return clips

    async def _content(self, source: AudioSource, lease: Lease) -> AudioBytes | None:
        if source.kind == "base64":
            return await offload(len(source.data), AudioBytes.from_base64, source.data)
        if source.kind == "bytes":
            return await offload(len(source.data), AudioBytes.of, source.data)
        if source.kind != "path" and not self._fetcher.allows(source.address):
            return None
        guess = max(1 << 20, int(lease.budget.capacity * _GUESSED_SHARE))
        await lease.grow(guess)
        if source.kind == "path":
            data = await read_file(source.address, self._settings)
        else:
            data = await self._fetcher.fetch(source.address)
        lease.correct(len(data) - guess)
        return await offload(len(data), AudioBytes.of, data)

    async def _measure(self, slot: Slot, content: AudioBytes, lease: Lease) -> Clip:
        changes = []
        if slot.source.pcm16_rate and content.head[8:12] != b"WAVE":
            await lease.grow(content.size)
            content = await offload(content.size, _wrap_pcm16, content, slot.source.pcm16_rate)
            changes.append("converted:pcm16>wav")
        info = await self._inspect(content)
        if info.misstated:
            await lease.grow(content.size)
            content = await offload(content.size, _repair, content)
            info = await self._inspect(content)
            changes.append("repaired:wav")
        if info.seconds > self._settings.max_audio_seconds:
            raise errors.too_long(self._settings.max_audio_seconds)
        return Clip(slot, content, info, changes)

    async def _inspect(self, content: AudioBytes) -> AudioInfo:
        if info := read_wav(content.head, content.size):
            return info
        raw = await offload(content.size, content.raw)
        return await self.decoders.inspect(raw, exact_up_to=_EXACT_SECONDS)


def _repair(content: AudioBytes) -> AudioBytes:
    return AudioBytes.of(repair_wav(content.raw()))


def _wrap_pcm16(content: AudioBytes, rate: int) -> AudioBytes:
    if content.size % 2:
        raise BadAudio("It is labelled pcm16, but has an odd number of bytes. Check the label.")
    return AudioBytes.of(wav_header(content.size, rate) + content.raw())
