"""`earpiece.load`: a run's table and samples, from its output folder alone."""

import json
import os
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

from earpiece.errors import BadRequest, UsageError
from earpiece.evaluation.plan import Key
from earpiece.evaluation.replies import (
    FAILURES_FILE,
    TABLE_FILE,
    Saved,
    SavedRun,
    SavedTask,
    read_lines,
)
from earpiece.evaluation.rescore import count_word_errors, own_scores
from earpiece.records import Entry, Planned, Record, Score, encode_entry
from earpiece.reports.cache import CachedRun
from earpiece.reports.formats import render
from earpiece.reports.headline import require_field
from earpiece.reports.scores.rows import ScoreValues
from earpiece.reports.table import table
from earpiece.scoring.writing import writing_of
from earpiece.wire.body import Json

_ENTRIES_AT_ONCE = 5000


def load(folder: str | os.PathLike[str]) -> "Results":
    """Opens an output folder of `earpiece eval`. It needs no gateway, records or data set."""
    return Results(Path(folder).expanduser())


class Results:
    """What a run's output folder holds. A dry run has no folder, and so no samples."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder and folder.absolute()
        self.run = SavedRun(self.folder).name if self.folder else None

    def table(self, field: str | None = None) -> Json:
        """The body of /stats/table. Without a `field`, each leading score has a column."""
        if not self.folder:
            return {"columns": [], "rows": []}
        if not field and (path := self.folder / TABLE_FILE).exists():
            return dict(json.loads(path.read_bytes()))
        return table_from_replies(SavedRun(self.folder), field)

    def samples(self) -> list[Json]:
        """A flat dict for each reply or refusal. All have the same keys, and a gap is None."""
        if not self.folder:
            return []
        run = SavedRun(self.folder)
        rows = [_flat(saved, run.task_of(saved), run) for saved in run.replies]
        blank = dict.fromkeys(name for row in rows for name in row)
        for row in rows:
            row.update(dict.fromkeys(blank.keys() - row.keys()))
        return rows

    def __repr__(self) -> str:
        return render(self.table(), "table") if self.folder else "A dry run has no results."

    def _repr_html_(self) -> str | None:
        return render(self.table(), "html") if self.folder else None


def _flat(saved: Saved, task: SavedTask, run: SavedRun) -> Json:
    scores = saved.scores
    if saved.refused or task.scorer == "wer":  # which the gateway scored
        scores = own_scores(task, saved, run.options) | scores
    return {
        "model": saved.model,
        "subset": saved.subset or None,
        "task": saved.task,
        "repeat": saved.repeat,
        "text": saved.text,
        "expected": " | ".join(saved.expected) if saved.expected else None,
        **{name: _number(score) for name, score in scores.items()},
        "language": task.language,
        "group": task.group,
        "refused": saved.refused,
        "request_id": saved.request_id,
    }


def _number(score: Any) -> Any:
    if not isinstance(score, dict):
        return score
    if "of" in score:
        return score["errors"] / score["of"] if score["of"] else None
    return score.get("value")


def table_from_replies(run: SavedRun, field: str | None = None) -> Json:
    """As a gateway would give it, if it had only the folder's samples."""
    cached, entries = CachedRun(run.name), map(encode_entry, _entries(run))
    while block := list(islice(entries, _ENTRIES_AT_ONCE)):
        cached.add(block)
    models = list(cached.samples().by_model.values())
    try:
        if field:
            require_field(field, models, "field")
    except BadRequest as error:
        raise UsageError(error.message) from None
    steps = table(cached, models, field)
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return dict(json.loads(json.dumps(end.value)))


def _entries(run: SavedRun) -> Iterator[Entry]:
    """Their times only keep them in order."""
    times, values = count(), ScoreValues()
    failures = read_lines(run.folder / FAILURES_FILE, Json)
    failed = {Key(*(row[name] for name in Key._fields)) for row in failures}
    for key in run.planned():
        labels = _labels(key, run.tasks[key.subset, key.task])
        fate = "failed" if key in failed else "unsent"
        yield Planned(run=run.name, time=next(times), **labels, fate=fate)  # type: ignore[arg-type]
    for saved in run.replies:
        task, sample = run.task_of(saved), {"run": run.name, "request_id": saved.request_id}
        record: Json = _labels(saved.key, task) | {"route": "chat", "language": task.language}
        if task.scorer == "wer":
            record |= count_word_errors(task, saved.text, run.options)._asdict()
            record["writing"] = writing_of(task.expected[0])
        if saved.refused:
            record |= {"status": 400, "outcome": "failed", "refused": True}
        yield Record(time=next(times), **{"status": 200, "outcome": "ok", **sample, **record})
        score = Score(time=next(times), scores={}, run=run.name, request_id=saved.request_id)
        for name, value in saved.scores.items() if task.scorer != "wer" else ():
            values.add(score, name, value)
        if score.scores or score.counts:
            yield score


def _labels(key: Key, task: SavedTask) -> Json:
    return key._asdict() | {"subset": key.subset or None, "group": task.group}
