"""The two edits that a chat reply may get: its audio saved, and its debug block moved."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pybase64

from earpiece.audio.headers import sniff
from earpiece.proxy.routing import Target
from earpiece.routes import Route
from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.reply.answers import DebugFilter
from earpiece.wire.reply.assembly import Speech, index_of

log = logging.getLogger(__name__)


class ReplyTransform:
    """Edits a complete chat reply, or a stream event by event, and lists what it changed."""

    def __init__(self, request_id: str, folder: Path | None, *, moves_debug_info: bool) -> None:
        self._id, self._folder, self._moves_debug_info = request_id, folder, moves_debug_info
        self.changes: dict[str, None] = {}  # an ordered set
        self._filters: defaultdict[int, DebugFilter] = defaultdict(DebugFilter)
        self._speech = Speech()
        self._head: Json = {}
        self._open: set[int] = set()  # the choices that have not finished
        self._files, self._has_audio = 0, False
        self.blocks: list[Any] = []

    async def run(self, feed: Callable[[bytes], bytes], data: bytes) -> bytes:
        """Feeds a stream's reader, which calls `edit`. Files are written off the event loop."""
        self._has_audio |= bool(self._folder) and b'"audio"' in data
        return await asyncio.to_thread(feed, data) if self._has_audio else feed(data)

    async def edit_complete(self, reply: Json) -> bool:
        return await asyncio.to_thread(self.edit, reply) if self._folder else self.edit(reply)

    def edit(self, reply: Json) -> bool:
        """Changes `reply` in place, and says whether it did."""
        is_changed, known = False, len(self.blocks)
        for choice in dicts(reply.get("choices")):
            index, is_whole = index_of(choice), "message" in choice
            said = as_dict(choice.get("message" if is_whole else "delta"))
            before = said.get("content")
            self._open.add(index)
            is_changed |= bool(self._folder) and self._speech.take(index, said)
            if self._moves_debug_info and isinstance(before, str):
                said["content"] = self._filters[index].feed(before)
            if is_whole or choice.get("finish_reason"):
                is_changed |= self._close(index, said)
                choice.setdefault("message" if is_whole else "delta", said)
            is_changed |= said.get("content") != before
            self._head = {key: reply.get(key) for key in ("id", "object", "created", "model")}
        if len(self.blocks) > known:
            reply["earpiece"] = as_dict(reply.get("earpiece")) | debug_field(self.blocks)
        return is_changed

    async def last_event(self) -> Json | None:
        """Flushes the choices that never finished. A spoken answer may have no finish reason."""
        choices: list[Json] = []
        for index in sorted(self._open):
            delta: Json = {}
            if await asyncio.to_thread(self._close, index, delta):
                choices.append({"index": index, "delta": delta, "finish_reason": None})
        debug = {"earpiece": debug_field(self.blocks)} if self.blocks else {}
        return {**self._head, "choices": choices, **debug} if choices else None

    def _close(self, index: int, said: Json) -> bool:
        self._open.discard(index)
        text = self._filters.pop(index, DebugFilter())
        if rest := text.flush():
            said["content"] = (said.get("content") or "") + rest
        if text.blocks:
            self.blocks += text.blocks
            self.changes["moved:debug_info"] = None
        if speech := self._speech.pop(index):
            said["audio"] = as_dict(said.get("audio")) | self._save(speech)
        return bool(rest or text.blocks or speech)

    def _save(self, speech: bytes) -> Json:
        assert self._folder is not None
        path = self._folder / f"{self._id}-{self._files}.{sniff(speech[:64]) or 'pcm'}"
        self._files += 1
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(speech)
        except OSError as error:
            log.error("Cannot save audio in %s, so it stays in the reply: %s", self._folder, error)
            return {"data": pybase64.b64encode_as_string(speech)}
        self.changes["saved:audio"] = None
        return {"path": str(path.absolute())}


def transform_for(
    request_id: str, route: Route, target: Target, folder: Path | None
) -> ReplyTransform | None:
    moves = (
        bool(target.settings.extract_debug_info) and "extract_debug_info" in route.reply.edited_by
    )
    folder = folder if "audio_output_dir" in route.reply.edited_by else None
    return ReplyTransform(request_id, folder, moves_debug_info=moves) if folder or moves else None


def debug_field(blocks: list[Any]) -> Json:
    """One block stands alone; several, from chunks or choices, make a list."""
    return {"debug_info": blocks[0] if len(blocks) == 1 else list(blocks)} if blocks else {}
