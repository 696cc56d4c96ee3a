"""Keeps the chunks of recently decoded clips, since an evaluation sends a clip several times."""

import asyncio
import sys
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

from earpiece.audio.jobs import ChunkEnd
from earpiece.wire.body import Buffer

UNUSED_SECONDS = 30.0  # a clip that nobody has used for this long is dropped
_CHUNK_BYTES = 1 << 11  # a chunk's memory besides its samples
_TURN_BYTES = 1 << 8  # and that of each turn in a pack
_BLOCK_BYTES = 1 << 16
_INLINE_BYTES = 1 << 23  # a larger file is compared in a thread


@dataclass(slots=True, eq=False)
class CachedClip:
    name: Hashable
    file: memoryview  # as it came
    chunks: list[tuple[ChunkEnd, bytearray]] = field(default_factory=list)
    is_whole: bool = False  # set once the decoder has finished without an error
    size: int = 0
    users: int = 1


class ChunkCache:
    """Holds at most `limit` bytes. A clip that is in use is never dropped, so it always counts.

    Whoever gets a clip from `find` or `begin` gives it back with `release`.
    """

    def __init__(self, limit: float) -> None:
        self._limit, self.used = limit, 0
        self._clips: dict[Hashable, CachedClip] = {}
        self._unused: OrderedDict[CachedClip, asyncio.TimerHandle] = OrderedDict()  # oldest first

    async def find(self, name: Hashable, file: Buffer) -> CachedClip | None:
        """A digest in `name` could be forged, so the file itself must be the same too."""
        clip = self._clips.get(name)
        if clip is None or not clip.is_whole:
            return None
        if len(file) <= _INLINE_BYTES:
            is_same = _are_equal(clip.file, memoryview(file))
        else:
            is_same = await asyncio.to_thread(_are_equal, clip.file, memoryview(file))
        if not is_same or self._clips.get(name) is not clip:
            return None
        if expiry := self._unused.pop(clip, None):
            expiry.cancel()
        clip.users += 1
        return clip

    def begin(self, name: Hashable, file: Buffer, decoded_bytes: float) -> CachedClip | None:
        """Returns a clip to add chunks to, or None if it cannot be kept, or is being kept."""
        clip = CachedClip(name, memoryview(file))
        size = memoryview(clip.file.obj).nbytes  # a view keeps the request's whole body
        if name in self._clips or size + decoded_bytes > self._limit or not self._grow(clip, size):
            return None
        self._clips[name] = clip
        return clip

    def add(self, clip: CachedClip, end: ChunkEnd, wav: bytearray) -> bool:
        """Returns False if there is no room. The clip must then be released unfinished."""
        turns = len(end.pack.turns) if end.pack else 0
        if has_room := self._grow(clip, sys.getsizeof(wav) + _CHUNK_BYTES + turns * _TURN_BYTES):
            clip.chunks.append((end, wav))
        return has_room

    def release(self, clip: CachedClip) -> None:
        clip.users -= 1
        if not clip.is_whole:
            self._drop(clip)
        elif not clip.users:
            loop = asyncio.get_running_loop()
            self._unused[clip] = loop.call_later(UNUSED_SECONDS, self._drop, clip)

    def clear(self) -> None:
        for clip in list(self._unused):
            self._drop(clip)

    def _grow(self, clip: CachedClip, size: int) -> bool:
        while self.used + size > self._limit:
            if not self._unused:
                return False
            self._drop(next(iter(self._unused)))
        clip.size += size
        self.used += size
        return True

    def _drop(self, clip: CachedClip) -> None:
        if expiry := self._unused.pop(clip, None):
            expiry.cancel()
        del self._clips[clip.name]
        self.used -= clip.size


def _are_equal(one: memoryview, other: memoryview) -> bool:
    """Python compares two views byte by byte, and a bytearray with a view far faster."""
    return len(one) == len(other) and all(
        bytearray(one[at : at + _BLOCK_BYTES]) == other[at : at + _BLOCK_BYTES]
        for at in range(0, len(one), _BLOCK_BYTES)
    )
