"""lm-eval's `samples_TASK_DATE.jsonl`: one line for each document and filter."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from earpiece.evaluation.harnesses.base import (
    BadRow,
    Harness,
    HarnessSample,
    MatchKey,
    OutputFile,
    bad_file,
    optional_text,
    read_document,
    read_lines,
    read_scores,
    task_name,
)
from earpiece.wire.body import Json, as_dict, loads
from earpiece.wire.conversation import prompt_digest, reply_digest

_NAME = re.compile(r"samples_(?P<task>.+?)(_(?P<date>\d{4}-\d\d-\d\dT[\d.-]+))?")


def _recognises(row: Json) -> bool:
    return "doc_id" in row and "arguments" in row and "resps" in row


def _read(file: OutputFile) -> Iterator[HarnessSample]:
    named = _NAME.fullmatch(file.path.stem)
    benchmark = named["task"] if named else ""
    model = named and named["date"] and model_in(results_of(file.path, f"*_{named['date']}.json"))
    first_filter, other_scores = _further_filters(file)

    def convert(row: Json, place: str) -> Iterator[HarnessSample]:
        if optional_text(row.get("filter")) != first_filter:
            return
        task = task_name(row.get("doc_id"), "doc_id")
        scores = _scores(row, file, with_filter=bool(other_scores)) | other_scores.get(task, {})
        prompt, replies = _generations(row)
        if not replies:
            file.note("A log-likelihood task has no reply to find its requests by.")
        if len(replies) > 1:
            file.note("lm-eval scores a document once, so its scores stand on repeat 0.")
        for repeat, reply in enumerate(replies or [None]):
            yield HarnessSample(
                place,
                task,
                repeat,
                scores={} if repeat else scores,
                benchmark=benchmark,
                model=model,
                prompt_digest=prompt,
                reply_digest=None if reply is None else reply_digest(reply),
            )

    return read_lines(file.path, convert)


def results_of(samples: Path, pattern: str) -> Json:
    """The results file beside `samples`. Empty if there is none."""
    results = next(samples.parent.glob(pattern), None)
    return read_document(results) if results else {}


def model_in(results: Json) -> str | None:
    return optional_text(results.get("model_name"))


def _further_filters(file: OutputFile) -> tuple[str | None, dict[str, dict[str, float]]]:
    """Returns the file's first filter, and each document's scores under the other filters."""
    rows: Counter[str | None] = Counter()  # by filter, in the order of the file

    def convert(row: Json, _: str) -> Iterator[tuple[str, dict[str, float]]]:
        if not _recognises(row):
            raise BadRow("'doc_id', 'arguments' or 'resps' is missing, so this is not lm-eval's.")
        rows[name := optional_text(row.get("filter"))] += 1
        if name != next(iter(rows)):
            yield task_name(row["doc_id"], "doc_id"), _scores(row, file, with_filter=True)

    found: dict[str, dict[str, float]] = defaultdict(dict)
    for task, scores in read_lines(file.path, convert):
        found[task] |= scores
    (first, documents), *others = rows.items()
    if others and {len(found), *rows.values()} != {documents}:
        raise bad_file(file.path, "its filters do not have the same documents. Is it cut off?")
    return first, found


def _scores(row: Json, file: OutputFile, *, with_filter: bool) -> dict[str, float]:
    """With several filters, scores are named as in lm-eval's results: `exact_match,strict`."""
    if not isinstance(names := row.get("metrics"), list):
        raise BadRow("'metrics' is missing. Use lm-eval 0.4.6 or later.")
    suffix = f",{row.get('filter')}" if with_filter else ""
    # What a row logs as `perplexity` is the log-likelihood that it is later computed from.
    renamed = {"perplexity": "loglikelihood"}
    values = {renamed.get(name, name) + suffix: row.get(name) for name in map(str, names)}
    return read_scores(values, file)


def _generations(row: Json) -> tuple[str | None, list[str]]:
    """The prompt's digest, and each repeat's reply. A log-likelihood task has neither."""
    match row["resps"]:
        case [[*replies]] if all(isinstance(reply, str) for reply in replies):
            pass
        case _:
            return None, []
    match as_dict(as_dict(row["arguments"]).get("gen_args_0")).get("arg_0"):
        case str(prompt):
            return prompt_digest(prompt), replies
        case [str(chat)] if isinstance(messages := loads(chat.encode(errors="replace")), list):
            return prompt_digest(messages), replies
    return None, replies


HARNESS = Harness("lm-eval", _recognises, _read, exact=MatchKey.PROMPT | MatchKey.REPLY)
