"""One sample with its texts and clips, or with the reason why this replica has none."""

import asyncio
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec
import xxhash

from earpiece.api.playback import write_temporary
from earpiece.audio.headers import sniff
from earpiece.capture.content import CapturedClip, ClipFile
from earpiece.capture.reader import CaptureReader, Kept
from earpiece.errors import BadAudio, NotFound, UsageError
from earpiece.proxy.budget import Lease
from earpiece.reports.listing.queries import DiffQuery, FoundSample, SampleQuery
from earpiece.reports.queries import Query
from earpiece.reports.service import Reports, ReportsProcess
from earpiece.settings import Settings
from earpiece.wire.body import Json
from earpiece.wire.reply.dialogue import without_labels
from earpiece.wire.request.shapes import AudioPart

if TYPE_CHECKING:
    from earpiece.reports.cache import RunCache

T = TypeVar("T")

_COPIES = 5  # of a capture's text, between the index and the reply
_PIECE_BYTES = 1 << 20
_REASONS = {
    "not_asked": "This request did not ask for capture, so its content was not kept.",
    "disabled": "This gateway keeps no content, since its setting capture is 'never'.",
    "deleted": "This request was captured here, but its content was deleted, made way for newer "
    "content, or could not be written.",
    "other_replica": "Another replica served this request, and keeps its content. Look there.",
}
_NO_AUDIO = "Only the texts of this request were kept, and no file is known to hold its clip."
_FOR_EVAL = " If earpiece eval made this run, send it again from its suite.yaml, with --capture."
_FOR_OTHERS = " To keep all of it, send requests with the option capture, as this base URL does."


class Clip(NamedTuple):
    path: Path
    media_type: str


@dataclass
class ClipQuery(Query):
    """Reads a clip from its data set. That may need FFmpeg, which the gateway itself never runs."""

    file: ClipFile

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        from earpiece.evaluation.notes import read_clip

        try:
            data = read_clip(self.file)
        except (BadAudio, UsageError) as error:
            message = f"The clip is played from its data set, which cannot give it. {error}"
            raise NotFound(message, code="capture_not_found") from None
        yield from (data[at : at + _PIECE_BYTES] for at in range(0, len(data), _PIECE_BYTES))


class SampleContent:
    """Joins a sample's entry, from the reports process, to what this replica keeps of it."""

    def __init__(self, reports: Reports, helper: ReportsProcess, settings: Settings) -> None:
        """`helper` is a second reports process, for long diffs and for data sets' clips."""
        self._reports, self._helper, self._settings = reports, helper, settings
        self._captures = CaptureReader(settings)

    async def describe(self, id_: str, lease: Lease, gateway: str | None) -> Json:
        """`gateway` is the address at which the run could be sent again, if there is one."""
        found, kept = await self._read(id_, lease)
        entry = found.entry
        if not kept.capture and ("request_id" in entry or not any(kept)):
            code = self._why_missing(found)
            entry |= {"no_capture": _REASONS[code], "no_capture_code": code}
            if code in ("not_asked", "deleted"):
                entry |= _with_remedy("no_capture", _REASONS[code], found, gateway)
        if not any(kept):
            return entry
        capture, clips = kept.merged(entry.get("choice", 0)), self._clips(kept)
        content = {k: v for k, v in msgspec.to_builtins(capture).items() if v is not None}
        del content["choices"]
        for chunk in (chunk for chunk in content["chunks"] if chunk.get("failed")):
            chunk["error"] = capture.error
        content["clips"] = content["audio"] or [
            {"seconds": file.duration} for _, file in clips if file
        ]
        content["audio"] = [f"/samples/{id_}/audio/{number}" for number in range(len(clips))]
        is_counted = kept.capture is not None and kept.capture.reference is not None
        if is_counted and capture.reference is not None and capture.reply is not None:
            is_dialogue = "split:channels" in entry.get("changes", ())
            reply = without_labels(capture.reply) if is_dialogue else capture.reply
            diff = DiffQuery(capture.reference, reply, capture.language)
            content["diff"] = await _ask(
                self._helper if diff.is_long else self._reports, diff, dict
            )
        if capture.audio and not clips:
            entry |= _with_remedy("no_audio", _NO_AUDIO, found, gateway)
        return {**entry, "capture": content}

    async def clip(
        self, id_: str, number: int, lease: Lease, spare: Callable[[], IO[bytes]]
    ) -> Clip:
        """A clip that only its data set has is written to the named file that `spare` gives."""
        found, kept = await self._read(id_, lease)
        lease.release()  # the clip's reader may be slow, and needs none of the text
        if not any(kept):
            raise NotFound(_REASONS[self._why_missing(found)], code="capture_not_found")
        if not (clips := self._clips(kept)) and kept.capture and kept.capture.audio:
            raise NotFound(_NO_AUDIO, code="capture_not_found")
        if not 0 <= number < len(clips):
            raise NotFound(f"That request has no clip {number}. Its `capture.audio` lists them.")
        sent, file = clips[number]
        if file:
            return await self._from_data_set(file, sent, spare())
        assert sent
        return Clip(self._captures.audio_path(sent), sent.media_type)

    async def _from_data_set(
        self, file: ClipFile, sent: CapturedClip | None, spare: IO[bytes]
    ) -> Clip:
        digest, head = xxhash.xxh3_128(), b""
        async for piece in self._helper.ask(ClipQuery(file)):
            digest.update(piece)
            head = head or piece[:4096]
            await asyncio.to_thread(write_temporary, spare.write, piece)
        spare.flush()
        if sent and digest.hexdigest() != sent.digest:
            message = f"{file.name} has changed since the run, so it is not what the model heard."
            raise NotFound(message, code="capture_not_found")
        return Clip(Path(spare.name), AudioPart(None, sniff(head) or "wav").media_type)

    def _clips(self, kept: Kept) -> list[tuple[CapturedClip | None, ClipFile | None]]:
        """Each clip as it was sent, if it was, and its data set's file if it was not kept."""
        sent, files = (
            kept.capture.audio if kept.capture else [],
            kept.task.files if kept.task else [],
        )
        if not sent:
            return [(None, file) for file in files]
        if all(self._captures.audio_path(clip).is_file() for clip in sent):
            return [(clip, None) for clip in sent]
        return list(zip(sent, files, strict=True)) if len(sent) == len(files) else []

    async def _read(self, id_: str, lease: Lease) -> tuple[FoundSample, Kept]:
        """The entry comes first, so that nothing of a deleted run is served."""
        found = await _ask(self._reports, SampleQuery(id_), FoundSample)
        if (entry := found.entry).get("captured") and found.is_local:
            ended = entry["time"] + entry.get("latency_s", 0)
            size = await asyncio.to_thread(self._captures.size, entry["request_id"], ended=ended)
            await lease.grow(_COPIES * size)
        (kept,) = await asyncio.to_thread(list, self._captures.of_samples([entry], [found.labels]))
        return found, kept

    def _why_missing(self, found: FoundSample) -> str:
        if found.entry.get("captured"):
            return "deleted" if found.is_local else "other_replica"
        return "disabled" if self._settings.capture == "never" else "not_asked"


def _with_remedy(key: str, reason: str, found: FoundSample, gateway: str | None) -> Json:
    """The command sends to a new run, so that this one's figures stay as they are."""
    run = found.entry["run"]
    if not found.is_planned:
        name = quote(f"{run}-captured", safe="")
        url = f"{gateway or 'http://127.0.0.1:8080'}/run/{name}/with/capture=true/v1"
        command = f"export OPENAI_BASE_URL={shlex.quote(url)}"
        return {key: reason + _FOR_OTHERS, "capture_command": command}
    suite = f"earpiece-results/{run.replace('/', '%2F')}/suite.yaml"
    words = ["earpiece", "eval", f"--suite={suite}", f"--run={run}-captured", "--capture"]
    words += [f"--gateway={gateway}"] if gateway else []
    return {key: reason + _FOR_EVAL, "capture_command": shlex.join(words)}


async def _ask(process: ReportsProcess, query: Query, kind: type[T]) -> T:
    pieces = [piece async for piece in process.ask(query)]
    return msgspec.json.decode(b"".join(pieces), type=kind)
