"""Lays the body of /stats out as tables."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from earpiece.cli.support.report import FOR_PEOPLE, Report
from earpiece.cli.support.tables import HIGH, LOW, FigureTable
from earpiece.reports.columns.fields import CORPUS, ERROR_RATES, MEASURES

Metrics = dict[str, Any]

INTERVALS = [f"{end}_across_{unit}" for unit in ("repeats", "tasks") for end in (LOW, HIGH)]
OWN_MEANS = ["mean_across_repeats", "mean_across_tasks"]
AT_K = ("pass@k", "best@k", "worst@k")
TOTALS = {
    "samples": "sample_count",
    "tasks": "task_count",
    "groups": "group_count",
    "repeats": "repeat_count",
    "p50 s": "p50/latency_s",
    "p99 s": "p99/latency_s",
    "real-time factor": "real_time_factor",
    "tokens": "total/total_tokens",
    "cost": "total/cost",
}
MOST_REPEATS_SHOWN = 40


def summary_report(stats: Metrics, by: str = "model", form: str = "table") -> Report:
    models, repeats = stats["agent_metrics"], stats["repeat_level_metrics"]
    fields = [entry["name"] for entry in stats["fields"]]
    if form not in FOR_PEOPLE:
        fields.sort(key=_released_order)
    scores = [field for field in fields if field not in MEASURES]
    if by == "task":
        tables = [_breakdown("Tasks", stats["group_level_metrics"], "task", "num_rollouts", fields)]
    elif by == "repeat":
        tables = [_breakdown("Repeats", repeats, "_ng_rollout_index", "sample_count", fields)]
    elif by == "subset":
        tables = [
            _means(stats["subset_level_metrics"], fields, form, ["subset"]),
            replace(
                _means(stats["subset_averages"], scores, form, []), title="Average of the subsets"
            ),
        ]
    else:
        brief = repeats if len(repeats) <= MOST_REPEATS_SHOWN else []
        per_repeat = [*dict.fromkeys([*fields[:1], *_without_rates(scores), "latency_s"])]
        tables = [
            _means(models, fields, form, []),
            _at_k(models),
            _breakdown("Repeats", brief, "_ng_rollout_index", "sample_count", per_repeat),
            _totals(models),
        ]
    return Report(stats, _heading(stats), tables, list(_remarks(stats, by)))


def _released_order(field: str) -> tuple[bool, bool, bool, str]:
    """The order that programs rely on: `corpus_wer`, scores, measurements, then newer fields."""
    is_later = field != "corpus_wer" and (
        field.startswith(CORPUS) or field in ("wer_whisper", "cer")
    )
    return is_later, field != "corpus_wer", field in MEASURES, "" if field in MEASURES else field


def _without_rates(fields: list[str]) -> list[str]:
    """Six columns of error rates would not fit a terminal."""
    return [field for field in fields if field.removeprefix(CORPUS) not in ERROR_RATES]


def _heading(stats: Metrics) -> str:
    counts, kinds = stats["requests"], ", ".join(stats["ablated"])
    name = f"{stats['run']} (ablated: {kinds})" if kinds else stats["run"]
    return (
        f"Run {name}: {counts['total']:,} requests, {counts['ok']:,} ok, "
        f"{counts['failed']:,} failed. Repeats from: {stats['repeats_from']}."
    )


def _remarks(stats: Metrics, by: str) -> Iterator[str]:
    for entry in stats["fields"]:
        name, signature = entry["name"], stats["signatures"].get(entry["name"].removeprefix(CORPUS))
        if name.startswith(CORPUS) and "description" in entry:
            lead = ", the figure that papers report" * (name == stats.get("headline"))
            yield f"{name}: {entry['description']}{lead}{f' ({signature})' if signature else ''}."
    for kind, title in (("changes", "Changes to requests"), ("flags", "Flagged replies")):
        if counts := stats["requests"][kind]:
            yield f"{title}: {', '.join(f'{name} ({count:,})' for name, count in counts.items())}"
    if by == "repeat" and not stats["repeat_level_metrics"]:
        yield "No model of this run has more than one repeat."
    if by == "subset" and not stats["subset_level_metrics"]:
        yield "No sample has a subset. Set the request option 'subset', or post it with the scores."


def _row(entry: Metrics, keys: dict[str, str], **labels: Any) -> Metrics:
    values = {column: entry[key] for column, key in keys.items() if key in entry}
    return {"model": entry["agent_ref"]["name"], **labels, **values}


def _mean_key(field: str, entries: list[Metrics]) -> str:
    """A corpus figure has no mean. A posted score may have a name like one, though."""
    is_corpus = field.startswith(CORPUS) and not any(f"mean/{field}" in e for e in entries)
    return field if is_corpus else f"mean/{field}"


def _means(entries: list[Metrics], fields: list[str], form: str, labels: list[str]) -> FigureTable:
    rows = []
    for field in fields:
        mean = _mean_key(field, entries)
        keys = {
            name: f"{name}/{mean if 'repeats' in name else field}" for name in INTERVALS + OWN_MEANS
        }
        keys |= {"mean": mean, "tasks": f"count_across_tasks/{field}"}
        for entry in (entry for entry in entries if mean in entry):
            row = _row(entry, keys, field=field, **{name: entry[name] for name in labels})
            rows.append(_for_people(row, entry, bool(labels)) if form in FOR_PEOPLE else row)
    columns = ["field", "model", *labels, "mean", *INTERVALS, *OWN_MEANS, "tasks"]
    return FigureTable("Means", columns, rows)


def _for_people(row: Metrics, entry: Metrics, always_tasks: bool) -> Metrics:
    """Leads with the mean over tasks, as `compare` does. Other figures show if they differ."""
    row["mean"] = row.pop("mean_across_tasks", row["mean"])
    if math.isclose(row.get("mean_across_repeats", math.nan), row["mean"], rel_tol=1e-3):
        del row["mean_across_repeats"]
    if row.get("tasks") == entry.get("task_count") and not always_tasks:
        row.pop("tasks", None)
    return row


def _at_k(models: list[Metrics]) -> FigureTable:
    rows = [row for model in models for row in _at_k_rows(model)]
    return FigureTable("Over k repeats", ["field", "model", "k", *AT_K], rows)


def _at_k_rows(model: Metrics) -> Iterator[Metrics]:
    for key in model:
        if found := re.fullmatch(r"best@(\d+)/(.*)", key, re.DOTALL):
            k, field = found.groups()
            keys = {name: f"{name[:-1]}{k}/{field}" for name in AT_K}
            yield _row(model, keys, field=field, k=int(k))


def _breakdown(
    title: str, entries: list[Metrics], label: str, size: str, fields: list[str]
) -> FigureTable:
    keys = {title.lower().removesuffix("s"): label, "samples": size}
    for field in fields:
        key = _mean_key(field, entries)
        if any(key in entry for entry in entries):
            keys[key if field in (*keys, "model") else field] = key  # a score may be called "task"
    return FigureTable(title, ["model", *keys], [_row(entry, keys) for entry in entries])


def _totals(models: list[Metrics]) -> FigureTable:
    return FigureTable("Totals and latency", ["model", *TOTALS], [_row(m, TOTALS) for m in models])
