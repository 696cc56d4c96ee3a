"""lmms-eval's `DATE_samples_TASK.jsonl`: one line for each document. Repeats are not logged."""

import glob
import re
from collections.abc import Iterator
from typing import Any

from earpiece.evaluation.harnesses.files import read_lines
from earpiece.evaluation.harnesses.lm_eval import model_in
from earpiece.evaluation.harnesses.samples import (
    BadRow,
    Clue,
    Harness,
    HarnessSample,
    OutputFile,
    optional_int,
    read_scores,
    task_name,
)
from earpiece.scoring.wer import word_errors
from earpiece.wire.body import Json, dicts
from earpiece.wire.conversation import prompt_digest, reply_digest

_NAME = re.compile(r"((?P<date>.+?)_)?samples_(?P<task>.+)")
# Every other field of a row is a metric.
_NOT_METRICS = frozenset(
    ("doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "token_counts", "input")
) | {"input_media", "doc_hash", "prompt_hash", "target_hash", "submission"}
# Where a metric that is an object keeps the document's own score.
_SCORE_KEYS = ("score", "overall", "is_correct", "correct")


def _recognises(row: Json) -> bool:
    return "doc_id" in row and "filtered_resps" in row and "metrics" not in row


def _read(file: OutputFile) -> Iterator[HarnessSample]:
    named = _NAME.fullmatch(file.path.stem)
    date = named and named["date"]
    model = model_in(file.path, glob.escape(f"{date}_results.json")) if date else None

    def convert(row: Json, place: str) -> Iterator[HarnessSample]:
        if "filtered_resps" not in row:
            raise BadRow("there is no 'filtered_resps', so this is not an output of lmms-eval.")
        task = task_name(row.get("doc_id"), "doc_id")
        sample = HarnessSample(place, task, benchmark=named["task"] if named else "", model=model)
        _add_scores(sample, row, file)
        _add_clues(sample, row)
        yield sample

    return read_lines(file.path, convert)


def _add_scores(sample: HarnessSample, row: Json, file: OutputFile) -> None:
    values: dict[str, Any] = {}
    for name, value in row.items():
        match value:
            case _ if name in _NOT_METRICS:
                pass
            case {"gt": str(reference), "pred": str(said)} if name == "wer":
                sample.counts["recounted_wer"] = word_errors(reference, said)
                file.note(
                    "lmms-eval logs the texts of 'wer', but no count. 'recounted_wer' is counted "
                    "from them with Earpiece's normaliser, so it can differ from lmms-eval's."
                )
            case dict():
                values[name] = next((value[key] for key in _SCORE_KEYS if key in value), value)
            case _:
                values[name] = value
    sample.scores = read_scores(values, file)


def _add_clues(sample: HarnessSample, row: Json) -> None:
    said = row.get("resps", row["filtered_resps"])  # `resps` is left out if no filter changed it
    while isinstance(said, list) and said:
        if len(said) > 1 and not isinstance(said[0], str):
            return  # one log-likelihood for each choice
        said = said[0]
    if isinstance(said, str):
        sample.reply_digest = reply_digest(said)
    if isinstance(row.get("input"), str):
        sample.prompt_digest = prompt_digest(row["input"])
    if counts := dicts(row.get("token_counts")):
        sample.prompt_tokens = optional_int(counts[0].get("input_tokens"))


# `input` is the task's text, which a model's adapter may wrap in more.
HARNESS = Harness("lmms-eval", _recognises, _read, exact=Clue.REPLY)
