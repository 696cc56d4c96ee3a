"""Where a figure comes from: the tasks that differ most, the clips' lengths, a reply's errors."""

import math
from collections.abc import Generator, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from msgspec.json import encode
from rapidfuzz.distance import Levenshtein

from earpiece.errors import BadRequest, did_you_mean
from earpiece.reports.cache import CachedRun, RunCache
from earpiece.reports.columns.fields import CORPUS
from earpiece.reports.columns.measures import suited_rate
from earpiece.reports.columns.samples import Samples
from earpiece.reports.listing.queries import DifferencesQuery
from earpiece.reports.metrics import tally_of
from earpiece.reports.pairs import pair_up
from earpiece.reports.table import table
from earpiece.scoring.error_rates import compared, count_errors
from earpiece.scoring.writing import writing_of
from earpiece.stats.corpus import corpus_figure
from earpiece.stats.intervals import estimate

_MOST_ENTRIES = 50_000  # of a run whose best result is listed; reading them takes about a second
_KEPT_RESULTS = 1000
_NOISE = 1e-12  # two means of the same values can differ by this share, from the order of adding
_EDGES = (0, 2, 5, 10, 15, 20, 30, 60, 120, 300, 1200)  # in seconds; the last range has no end


def differences(query: DifferencesQuery, runs: RunCache) -> Iterator[bytes]:
    run = yield from runs.require(query.run)
    other = yield from runs.require(query.other_run or query.run, "other_run")
    asked = query.step, query.other_step
    pairs = pair_up(run, query.model, other, query.other_model, None, query.different_audio, asked)
    shared = pairs.pair(query.field)
    a, b = [corpus_figure(one.counts) for one in shared.tallies.values()] or np.zeros((2, 0))
    in_a, columns = pairs.own[0][shared.tasks], run.columns
    names, subsets = pairs.a.task_numbers[in_a], pairs.a.task_subsets[in_a]
    steps = pairs.a.task_steps[in_a]
    with np.errstate(over="ignore"):
        gaps = np.abs(a - b)
    differing = np.flatnonzero(np.isfinite(gaps) & (gaps > _NOISE * np.abs(a)))
    order = differing[np.argsort(-gaps[differing], kind="stable")]
    tasks = [
        {
            "task": columns.tasks[names[place]],
            **({"subset": columns.subsets[subsets[place]]} if subsets[place] >= 0 else {}),
            **({"step": int(steps[place])} if len(pairs.a.steps) > 1 and steps[place] >= 0 else {}),
            "value": float(a[place]),
            "other_value": float(b[place]),
            "difference": float(a[place] - b[place]),
        }
        for place in order[query.offset : query.offset + query.limit]
    ]
    sides = {"model": pairs.a.model, "other_model": pairs.b.model, "field": query.field}
    counts = {"paired": int(np.count_nonzero(~np.isnan(gaps))), "total": len(differing)}
    counts["unpaired"] = int(np.count_nonzero(shared.has[0] != shared.has[1]))
    yield encode({**sides, **counts, "tasks": tasks})


def run_results(names: Sequence[str], runs: RunCache) -> Iterator[bytes]:
    stored, listed = runs.reader.runs(), []
    known = {info.run: info for info in stored.runs}
    for info in (known[name] for name in names if name in known):
        found = runs.results.pop(info, None) or (yield from _result(info.run, runs))
        if not stored.partial:  # else more of it may turn up, with no new entry
            runs.results = dict([*runs.results.items(), (info, found)][-_KEPT_RESULTS:])
        listed.append(found)
    yield encode({"runs": listed})


def _result(name: str, runs: RunCache) -> Generator[bytes, None, dict[str, Any]]:
    """The run is read apart from the cache, so that it pushes out none that is being looked at."""
    run, more = CachedRun(name), True
    while more and len(run.columns) < _MOST_ENTRIES:
        page = runs.reader.read(name, run.cursor)
        run.add(page.entries, reset=page.reset)
        run.cursor, more = page.cursor, page.more
        yield b""
    found: dict[str, Any] = {"run": name, "models": list(run.columns.model_numbers())}
    ranking = None if more else (yield from table(run, list(run.samples().by_model.values())))
    if ranking and (columns := ranking["columns"]):
        at = next((n for n, column in enumerate(columns) if column["average"]), 0)
        rows = [row for row in ranking["rows"] if row["cells"][at]]
        if len(rows) == 1 or (rows and columns[at]["lower_is_better"] is not None):
            best = {"model": rows[0]["model"], "value": rows[0]["cells"][at]["value"]}
            found["best"] = columns[at] | best
    return found


def by_length(name: str, field: str, runs: RunCache) -> Iterator[bytes]:
    run = yield from runs.require(name)
    models = run.samples().by_model.values()
    fields = {one.model: [*one.fields, *(CORPUS + f for f in one.corpus_fields)] for one in models}
    if not (having := [one for one in models if field in fields[one.model]]):
        hint = did_you_mean(field, [one for own in fields.values() for one in own])
        raise BadRequest(f"The run has no field {field!r}.{hint}", param="field")
    yield encode({"field": field, "bins": [b for one in having for b in _bins(one, field)]})


def _bins(samples: Samples, field: str) -> Iterator[dict[str, Any]]:
    if "audio_seconds" not in samples.numbers:
        return
    seconds = np.append(samples.numbers["audio_seconds"], np.nan)[samples.row]  # refused too
    ranges = np.where(np.isnan(seconds), -1, np.searchsorted(_EDGES, seconds, "right") - 1)
    for number in np.flatnonzero(np.bincount(ranges[ranges >= 0])).tolist():
        part = samples.only(ranges == number)
        figure = estimate(tally_of(part, field), part.task_groups)
        if math.isfinite(figure.value):
            span = dict(zip(("from", "to"), _EDGES[number : number + 2], strict=False))
            found = {"tasks": figure.tasks, "value": figure.value, **figure.interval()}
            yield {"model": samples.model, **span, **found}


def word_diff(reference: str, reply: str, language: str | None) -> bytes:
    """Aligns the words that the sample's own error rate counts, to show the very errors in it."""
    field = suited_rate(language, writing := writing_of(reference))
    if not language and writing == "ascii":  # it may not be English, so no error may be forgiven
        counted = count_errors(reference, reply)
        if counted.whisper_errors < counted.word_errors:
            field = "wer"
    expected, heard, excess = compared(field, reference, reply, language)
    gap = "" if field == "cer" else " "
    edits = Levenshtein.editops(expected, heard, score_hint=64)
    pieces = []
    for _, alike in groupby(edits.as_opcodes(), lambda op: op.tag == "equal"):
        first, last = (ops := list(alike))[0], ops[-1]
        sides = (
            expected[first.src_start : last.src_end],
            heard[first.dest_start : last.dest_end],
        )
        pieces.append([gap.join(words) for words in sides])
    if excess:
        pieces.append(["", gap.join(excess)])
    counts = {"errors": len(edits) + len(excess), "words": len(expected)}
    return encode({"field": field, **counts, "pieces": pieces})
