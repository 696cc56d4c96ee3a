"""lmms-eval's `DATE_samples_TASK.jsonl`: one line for each document. Repeats are not logged."""

import glob
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from earpiece.evaluation.harnesses.base import (
    BadRow,
    Harness,
    HarnessSample,
    MatchKey,
    OutputFile,
    optional_int,
    read_lines,
    read_scores,
    recount_bleu,
    task_name,
)
from earpiece.evaluation.harnesses.lm_eval import model_in, results_of
from earpiece.scoring.error_rates import word_errors
from earpiece.scoring.translation import tokeniser
from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.conversation import prompt_digest, reply_digest

_NAME = re.compile(r"((?P<date>.+?)_)?samples_(?P<task>.+)")
# Without a results file to list the metrics, every other field of a row is one.
_NOT_METRICS = frozenset(
    ("doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "token_counts", "input")
) | {"input_media", "doc_hash", "prompt_hash", "target_hash", "submission"}
_LABEL = re.compile(r"(?:\w+_)?(?:lang|language|id|idx|index|speaker|category|split|duration)")
# Where a metric that is an object keeps the document's own score.
_SCORE_KEYS = ("score", "overall", "is_correct", "correct")


def _recognises(row: Json) -> bool:
    return "doc_id" in row and "filtered_resps" in row and "metrics" not in row


def _read(file: OutputFile) -> Iterator[HarnessSample]:
    named = _NAME.fullmatch(file.path.stem)
    date = named and named["date"]
    results = results_of(file.path, glob.escape(f"{date}_results.json")) if date else {}
    benchmark = named["task"] if named else ""
    config = as_dict(as_dict(results.get("configs")).get(benchmark))
    listed = {str(metric.get("metric")) for metric in dicts(config.get("metric_list"))}

    @cache
    def tokeniser_of_file() -> str:
        return tokeniser(None, read_lines(file.path, _references))

    def convert(row: Json, place: str) -> Iterator[HarnessSample]:
        if "filtered_resps" not in row:
            raise BadRow("there is no 'filtered_resps', so this is not an output of lmms-eval.")
        task = task_name(row.get("doc_id"), "doc_id")
        sample = HarnessSample(place, task, benchmark=benchmark, model=model_in(results))
        names = [name for name in row if name in listed] or filter(_may_be_metric, row)
        _add_scores(sample, {name: row[name] for name in names}, tokeniser_of_file, file)
        _add_match_keys(sample, row)
        yield sample

    return read_lines(file.path, convert)


def _may_be_metric(name: str) -> bool:
    return name not in _NOT_METRICS and not _LABEL.fullmatch(name)


def _references(row: Json, _: str) -> list[str]:
    reference = as_dict(row.get("bleu")).get("gt")
    return [reference] if isinstance(reference, str) else []


def _add_scores(
    sample: HarnessSample, metrics: Json, tokeniser_of_file: Callable[[], str], file: OutputFile
) -> None:
    values: dict[str, Any] = {}
    for name, value in metrics.items():
        match value:
            case {"gt": str(reference), "pred": str(said)} if name == "bleu":
                recount_bleu(sample, reference, said, tokeniser_of_file(), file)
                file.note(
                    "lmms-eval logs the texts of 'bleu', but no score. 'recounted_bleu' is "
                    "sacreBLEU's on them, without lmms-eval's normaliser, so the two can differ."
                )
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
    sample.scores |= read_scores(values, file)


def _add_match_keys(sample: HarnessSample, row: Json) -> None:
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
HARNESS = Harness("lmms-eval", _recognises, _read, exact=MatchKey.REPLY)
