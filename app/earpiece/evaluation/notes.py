"""Keeps what the page needs and no request carries: right answers, failures, and clips' places.

With a gateway of its own, an evaluation writes them to the capture folder itself. A shared gateway
gets them only with --capture, and never a path.
"""

import json
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec

from earpiece.capture.archive import Archive
from earpiece.capture.content import ClipFile, LocalNote, Note
from earpiece.errors import Unavailable, UsageError
from earpiece.evaluation.clips import clip_bytes
from earpiece.evaluation.datasets.parquet import read_cell
from earpiece.evaluation.datasets.source import read_member
from earpiece.evaluation.gateway import GatewayClient, json_lists
from earpiece.evaluation.plan import RunPlan
from earpiece.evaluation.runner import FailedSample
from earpiece.evaluation.tasks import AudioFile, Member, Task, files_of
from earpiece.settings import Settings
from earpiece.wire.body import as_dict

_READERS: dict[str, Callable[..., bytes]] = {"parquet": read_cell, "tar": read_member}
_BLOCK = 1000
_MOST_CHARACTERS = 50_000  # of each text, so that any note fits in one request


def gateway_environment(settings: Settings) -> dict[str, str]:
    """An evaluation's own gateway keeps texts, unless its settings say what to keep."""
    return {} if "capture" in settings.model_fields_set else {"EARPIECE_CAPTURE": "text"}


def keep_tasks(plan: RunPlan, gateway: GatewayClient) -> None:
    _keep(plan, gateway, (_of_task(task, bool(gateway.own_settings)) for task in plan.tasks))


def keep_failures(plan: RunPlan, failures: list[FailedSample], gateway: GatewayClient) -> None:
    notes = (
        Note(**one.sample.key._asdict(), error=one.cause[:_MOST_CHARACTERS]) for one in failures
    )
    _keep(plan, gateway, notes)


def _keep(plan: RunPlan, gateway: GatewayClient, notes: Iterable[Note]) -> None:
    settings = gateway.own_settings
    is_asked = bool(as_dict(plan.parameters.get("earpiece")).get("capture"))
    if settings is None:
        for batch in json_lists(map(_encode, notes)) if is_asked else ():
            with gateway.call("POST", "/notes", batch, run=plan.run):
                pass
    elif is_asked or gateway_environment(settings) or settings.capture in ("text", "always"):
        archive, rest = Archive(settings), iter(notes)
        try:
            while block := list(islice(rest, _BLOCK)):
                archive.add_notes(plan.run, block, is_asked=is_asked)
        except Unavailable as error:
            raise UsageError(f"{error.message} With EARPIECE_CAPTURE=never none is kept.") from None


def _encode(note: Note) -> bytes:
    text = json.dumps(msgspec.to_builtins(note), ensure_ascii=False)
    return text.encode(errors="replace")


def _of_task(task: Task, with_files: bool) -> Note:
    question, answers = task.question, " | ".join(task.expected)
    texts = question[:_MOST_CHARACTERS], answers[:_MOST_CHARACTERS] if task.expected else None
    if not with_files:
        return Note(task.name, task.subset or "", *texts)
    files = list(map(_place_of, files_of(task.messages)))
    return LocalNote(task.name, task.subset or "", *texts, files=files)


def _place_of(file: AudioFile) -> ClipFile:
    cut = file.offset, file.duration, file.channel, file.may_be_cut_already
    member = file.extract.place if file.extract else ()
    return ClipFile(file.name, str(file.path.absolute()), *cut, member)


def read_clip(file: ClipFile) -> bytes:
    """The bytes that an evaluation sends for it."""
    path, member = Path(file.path), None
    if file.member:
        kind, *place = file.member
        member = Member(partial(_READERS[str(kind)], path, *place), file.member)
    cut = file.offset, file.duration, file.channel, file.may_be_cut_already
    return clip_bytes(AudioFile(file.name, path, *cut, member))
