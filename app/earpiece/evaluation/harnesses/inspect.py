"""Inspect's logs: a `.eval` archive with a member for each sample, or one `.json` document."""

import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from earpiece.evaluation.harnesses.files import bad_file, decode_object, read_document
from earpiece.evaluation.harnesses.samples import (
    BadRow,
    Clue,
    Harness,
    HarnessSample,
    OutputFile,
    optional_text,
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


def _recognises(log: Json) -> bool:
    return isinstance(log.get("eval"), dict) and "version" in log


def _read(file: OutputFile) -> Iterator[HarnessSample]:
    if file.path.suffix.lower() == ".eval":
        return _read_archive(file)
    log = read_document(file.path)
    return _samples(file, log, dicts(log.get("samples")))


def _read_archive(file: OutputFile) -> Iterator[HarnessSample]:
    def member(name: str) -> Json:
        try:
            return decode_object(archive.read(name))
        except Exception as fault:  # each way of compressing has errors of its own
            raise bad_file(file.path, f"it cannot be read: {fault}", name) from None

    try:
        archive = zipfile.ZipFile(file.path)
    except (OSError, zipfile.BadZipFile) as fault:
        raise bad_file(file.path, f"this is not a whole .eval archive ({fault}).") from None
    with archive:
        names = dict.fromkeys(archive.namelist())  # a sample that ran again is there twice
        log = member("header.json" if "header.json" in names else "_journal/start.json")
        samples = (n for n in names if n.startswith("samples/") and n.endswith(".json"))
        yield from _samples(file, log, map(member, samples))


def _samples(file: OutputFile, log: Json, rows: Iterable[Json]) -> Iterator[HarnessSample]:
    about = as_dict(log.get("eval"))
    if log.get("status") != "success":
        file.note(f"{file.path.name} is the log of an evaluation that did not finish.")
    for number, row in enumerate(rows, 1):
        place = f"sample {number}"
        try:
            metadata = as_dict(row.get("metadata"))
            sample = HarnessSample(
                place,
                task=task_name(row.get("id"), "id"),
                repeat=whole_number(row, "epoch", lowest=1) - 1,
                scores=read_scores(dict(_score_values(as_dict(row.get("scores")))), file),
                subset=optional_text(metadata.get("subset")),
                benchmark=(optional_text(about.get("task")) or "").rpartition("/")[2],
                model=_model(optional_text(about.get("model"))),
            )
        except BadRow as fault:
            raise bad_file(file.path, str(fault), place) from None
        _add_clues(sample, row)
        yield sample


def _model(name: str | None) -> str | None:
    """Inspect puts its provider first: `vllm/MODEL`, or `openai-api/SERVICE/MODEL`."""
    return name and name.split("/", 2 if name.startswith("openai-api/") else 1)[-1]


def _score_values(scores: Json) -> Iterator[tuple[str, Any]]:
    for scorer, score in scores.items():
        value = as_dict(score).get("value")
        if isinstance(value, dict):
            yield from ((f"{scorer}.{key}", _as_number(part)) for key, part in value.items())
        else:
            yield scorer, _as_number(value)


def _as_number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return float(value)
    return _GRADES.get(value, _WORDS.get(value.lower(), value))


def _add_clues(sample: HarnessSample, row: Json) -> None:
    output = as_dict(row.get("output"))
    if choices := dicts(output.get("choices")):
        sample.id = optional_text(output.get("response_id"))
        sample.reply_digest = digest_of_reply_items([as_dict(choices[0].get("message"))])
        sample.prompt_digest = prompt_digest(dicts(row.get("messages")))


HARNESS = Harness("inspect", _recognises, _read, exact=Clue.ID | Clue.PROMPT | Clue.REPLY)
