"""Lays the body of /stats out as tables."""

import re
from collections.abc import Iterator
from typing import Any

from earpiece.cli.support.report import Report
from earpiece.cli.support.tables import HIGH, LOW, FigureTable
from earpiece.reports.columns.fields import MEASURES

Metrics = dict[str, Any]

MEASURED = (*MEASURES, "cost")
INTERVALS = [f"{end}_across_{unit}" for unit in ("repeats", "tasks") for end in (LOW, HIGH)]
AT_K = ("pass@k", "best@k", "worst@k")
TOTALS = {
    "samples": "sample_count",
    "tasks": "task_count",
    "repeats": "repeat_count",
    "p50 s": "p50/latency_s",
    "p99 s": "p99/latency_s",
    "real-time factor": "real_time_factor",
    "tokens": "total/total_tokens",
    "cost": "total/cost",
}
MOST_REPEATS_SHOWN = 40


def summary_report(stats: Metrics, by: str = "model") -> Report:
    models, repeats = stats["agent_metrics"], stats["repeat_level_metrics"]
    if by == "task":
        tables = [_breakdown("Tasks", stats["group_level_metrics"], "task", "num_rollouts")]
    elif by == "repeat":
        tables = [_breakdown("Repeats", repeats, "_ng_rollout_index", "sample_count")]
    else:
        brief = repeats if len(repeats) <= MOST_REPEATS_SHOWN else []
        tables = [
            _means(models),
            _at_k(models),
            _breakdown("Repeats", brief, "_ng_rollout_index", "sample_count", MEASURED[:1]),
            _totals(models),
        ]
    changes = [f"{name} ({count:,})" for name, count in stats["requests"]["changes"].items()]
    remarks = [f"Changes to requests: {', '.join(changes)}"] if changes else []
    if by == "repeat" and not repeats:
        remarks.append("No model of this run has more than one repeat.")
    return Report(stats, _heading(stats), tables, remarks)


def _heading(stats: Metrics) -> str:
    counts = stats["requests"]
    return (
        f"Run {stats['run']}: {counts['total']:,} requests, {counts['ok']:,} ok, "
        f"{counts['failed']:,} failed. Repeats from: {stats['repeats_from']}."
    )


def _fields(entries: list[Metrics], measured: tuple[str, ...] = MEASURED) -> list[str]:
    """Scores first, then what the gateway measured."""
    found = {key[5:] for entry in entries for key in entry if key.startswith("mean/")}
    corpus = ["corpus_wer"] if any("corpus_wer" in entry for entry in entries) else []
    return [*corpus, *sorted(found - set(MEASURED)), *(f for f in measured if f in found)]


def _row(entry: Metrics, keys: dict[str, str], **labels: Any) -> Metrics:
    values = {column: entry[key] for column, key in keys.items() if key in entry}
    return {"model": entry["agent_ref"]["name"], **labels, **values}


def _mean_key(field: str) -> str:
    return field if field == "corpus_wer" else f"mean/{field}"


def _means(models: list[Metrics]) -> FigureTable:
    rows = []
    for field in _fields(models):
        mean = _mean_key(field)
        ends = {name: f"{name}/{mean if 'repeats' in name else field}" for name in INTERVALS}
        rows += [_row(m, {"mean": mean, **ends}, field=field) for m in models if mean in m]
    return FigureTable("Means", ["field", "model", "mean", *INTERVALS], rows)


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
    title: str, entries: list[Metrics], label: str, size: str, measured: tuple[str, ...] = MEASURED
) -> FigureTable:
    keys = {title.lower().removesuffix("s"): label, "samples": size}
    for field in _fields(entries, measured):
        # A score may be called what one of the other columns is.
        keys[_mean_key(field) if field in (*keys, "model") else field] = _mean_key(field)
    return FigureTable(title, ["model", *keys], [_row(entry, keys) for entry in entries])


def _totals(models: list[Metrics]) -> FigureTable:
    return FigureTable("Totals and latency", ["model", *TOTALS], [_row(m, TOTALS) for m in models])
