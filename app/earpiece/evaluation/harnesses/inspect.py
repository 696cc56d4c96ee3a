"""Inspect's logs: a `.eval` archive with a member for each sample, or one `.json` document."""

import math
import re
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from earpiece.evaluation.harnesses.base import (
    BadRow,
    Harness,
    HarnessSample,
    MatchKey,
    OutputFile,
    bad_file,
    decode,
    optional_text,
    read_document,
    read_scores,
    task_name,
    whole_number,
)
from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.conversation import digest_of_reply_items, prompt_digest

if sys.version_info < (3, 14):
    import zipfile_zstd  # type: ignore[import-untyped]  # noqa: F401  # teaches zipfile Zstandard

# Correct, incorrect, partly correct and no answer, and the words that Inspect reads as numbers.
_GRADES = {"C": 1.0, "I": 0.0, "P": 0.5, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
# A sample is one member, or a folder whose other members hold its messages and events.
_SAMPLE = re.compile(r"samples/.*_epoch_\d+(?:/sample)?\.json", re.DOTALL)


def _recognises(log: Json) -> bool:
    return isinstance(log.get("eval"), dict) and "version" in log


def _read(file: OutputFile) -> Iterator[HarnessSample]:
    if file.path.suffix.lower() == ".eval":
        return _read_archive(file)
    log = read_document(file.path)
    return _samples(file, log, dicts(log.get("samples")))


def _read_archive(file: OutputFile) -> Iterator[HarnessSample]:
    def member(name: str) -> Any:
        try:
            return decode(archive.read(name))
        except Exception as fault:  # each way of compressing has errors of its own
            raise bad_file(file.path, f"it cannot be read: {fault}", name) from None

    def sample(name: str) -> Json:
        metadata = f"{name.removesuffix('/sample.json')}/metadata.json"
        return as_dict(member(name)) | ({"metadata": member(metadata)} if metadata in names else {})

    try:
        archive = zipfile.ZipFile(file.path)
    except (OSError, zipfile.BadZipFile) as fault:
        raise bad_file(file.path, f"this is not a whole .eval archive ({fault}).") from None
    with archive:
        names = dict.fromkeys(archive.namelist())  # a sample that ran again is there twice
        log = as_dict(member("header.json" if "header.json" in names else "_journal/start.json"))
        if _reducers(log) and "reductions.json" in names:
            log["reductions"] = member("reductions.json")
        yield from _samples(file, log, map(sample, filter(_SAMPLE.fullmatch, names)))


def _samples(file: OutputFile, log: Json, rows: Iterable[Json]) -> Iterator[HarnessSample]:
    about = as_dict(log.get("eval"))
    if log.get("status") != "success":
        file.note(f"{file.path.name} is the log of an evaluation that did not finish.")
    reduced = _reduced_scores(log, file)
    for number, row in enumerate(rows, 1):
        place = f"sample {number}"
        try:
            metadata = as_dict(row.get("metadata"))
            task = task_name(row.get("id"), "id")
            values = dict(_score_values(as_dict(row.get("scores")) | reduced.get(task, {}), file))
            sample = HarnessSample(
                place,
                task,
                repeat=whole_number(row, "epoch", lowest=1) - 1,
                scores=read_scores(values, file),
                subset=optional_text(metadata.get("subset")),
                benchmark=(optional_text(about.get("task")) or "").rpartition("/")[2],
                model=_model(optional_text(about.get("model"))),
            )
        except BadRow as fault:
            raise bad_file(file.path, str(fault), place) from None
        _add_match_keys(sample, row)
        yield sample


def _model(name: str | None) -> str | None:
    """Inspect puts its provider first: `vllm/MODEL`, or `openai-api/SERVICE/MODEL`."""
    return name and name.split("/", 2 if name.startswith("openai-api/") else 1)[-1]


def _reducers(log: Json) -> list[str]:
    """How Inspect made one score of a sample's epochs. Empty if it only took their mean."""
    named = as_dict(as_dict(log.get("eval")).get("config")).get("epochs_reducer")
    return list(map(str, named)) if isinstance(named, list) and named != ["mean"] else []


def _reduced_scores(log: Json, file: OutputFile) -> dict[str, Json]:
    """By task, Inspect's own result of each reducer, as the score `SCORER.REDUCER`."""
    reduced: dict[str, Json] = defaultdict(dict)
    if not (reducers := _reducers(log)):
        return reduced
    for reduction in dicts(log.get("reductions")):
        if (reducer := reduction.get("reducer") or reducers[0]) != "mean":
            for score in dicts(reduction.get("samples")):
                task = optional_text(score.get("sample_id")) or ""
                reduced[task][f"{reduction.get('scorer')}.{reducer}"] = score
    where = "SCORER.REDUCER has Inspect's figure" if reduced else "it can differ from Inspect's"
    file.note(
        f"Inspect combined the epochs with the reducer {', '.join(reducers)}. A scorer's own name "
        f"has the mean of the epochs, and {where}."
    )
    return reduced


def _score_values(scores: Json, file: OutputFile) -> Iterator[tuple[str, Any]]:
    for scorer, score in scores.items():
        value = as_dict(score).get("value")
        parts = {f".{k}": v for k, v in value.items()} if isinstance(value, dict) else {"": value}
        for key, part in parts.items():
            if isinstance(part, str) and (part := _as_number(part)) is None:
                file.note(f"'{scorer}{key}' is 0 where its text is no grade, as it is in Inspect.")
                part = 0.0
            yield scorer + key, part


def _as_number(text: str) -> float | None:
    with suppress(ValueError):
        return number if math.isfinite(number := float(text)) else None
    return _GRADES.get(text, _WORDS.get(text.lower()))


def _add_match_keys(sample: HarnessSample, row: Json) -> None:
    output = as_dict(row.get("output"))
    if choices := dicts(output.get("choices")):
        sample.id = optional_text(output.get("response_id"))
        sample.reply_digest = digest_of_reply_items([as_dict(choices[0].get("message"))])
        if messages := dicts(row.get("messages")):
            sample.prompt_digest = prompt_digest(messages)


HARNESS = Harness(
    "inspect", _recognises, _read, exact=MatchKey.ID | MatchKey.PROMPT | MatchKey.REPLY
)
