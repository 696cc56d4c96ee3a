"""Prints a report in the chosen format, and lays the body of /stats out as one."""

import argparse
import json
import math
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from rich.console import Console

from earpiece.cli.support import terminal
from earpiece.cli.support.tables import (
    HIGH,
    LOW,
    FigureTable,
    as_markdown,
    as_text,
)
from earpiece.reports.columns.fields import CORPUS, MEASURES, RATES
from earpiece.reports.formats import markdown_text, render, write_csv

FOR_PEOPLE = ("table", "markdown")  # the other formats are read by programs
Metrics = dict[str, Any]

INTERVALS = [f"{end}_across_{unit}" for unit in ("repeats", "tasks") for end in (LOW, HIGH)]
OWN_MEANS = ["mean_across_repeats", "mean_across_tasks"]
PUBLISHED = ("corpus_wer_whisper", "corpus_cer", "corpus_bleu", "corpus_chrf")
FATES = ("answered", "refused", "failed", "unsent")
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
MOST_REPEATS_SHOWN = MOST_SUBSETS_SHOWN = 40


@dataclass(frozen=True)
class Report:
    """A reply of the gateway, laid out for printing."""

    body: dict[str, Any]  # as the gateway gave it
    heading: str
    tables: Sequence[FigureTable]  # CSV has room only for the first
    remarks: Sequence[str] = ()
    findings: Sequence[str] = ()  # such as verdicts; with CSV they go to standard error


def add_format_argument(parser: argparse.ArgumentParser) -> None:
    choices = ("table", "json", "csv", "markdown")
    parser.add_argument("--format", choices=choices, default="table", help="default: %(default)s")


def add_direction_arguments(parser: argparse.ArgumentParser) -> None:
    for way in ("lower", "higher"):
        parser.add_argument(
            f"--{way}-is-better",
            action="append",
            default=[],
            metavar="SCORE",
            help=f"{way} is better in this score, whatever its name says; may be repeated",
        )


def directions(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("lower_is_better", "higher_is_better")}


def print_report(report: Report, form: str) -> None:
    out = terminal.console()
    if form == "json":
        print(json.dumps(report.body, indent=2))
    elif form == "csv":
        write_csv(sys.stdout, report.tables[0].columns, report.tables[0].rows)
        for finding in report.findings:
            terminal.note(finding)
        for warning in report.body["warnings"]:
            terminal.warn(warning)
    elif form == "markdown":
        _print_markdown(report)
    else:
        _print_tables(report, out)


def print_table(table: Metrics, form: str = "table") -> None:
    """Prints the body of /stats/table."""
    out = terminal.console()
    if form != "table":  # it goes into a file, whatever the terminal's encoding
        terminal.reconfigure(sys.stdout, "utf-8")
    print(render(table, form, ansi=out.color_system is not None, width=out.width), end="")
    for warning in table["warnings"] if form == "csv" else ():
        terminal.warn(warning)


def _print_markdown(report: Report) -> None:
    print(markdown_text(report.heading), end="\n\n")
    print(*(as_markdown(table) for table in report.tables if table.rows), sep="\n")
    warnings = (f"Warning: {text}" for text in report.body["warnings"])
    for line in (*report.remarks, *report.findings, *warnings):
        print(f"- {markdown_text(line)}")


def _print_tables(report: Report, out: Console) -> None:
    out.print(terminal.plain(report.heading, "bold"), end="\n\n")
    for table in (part for whole in report.tables for part in whole.parts()):
        headings, *lines = as_text(table)
        out.print(terminal.plain(table.title, "bold cyan"))
        out.print(f"  {headings}", style="dim", soft_wrap=True)
        print(*(f"  {line}" for line in lines), sep="\n", end="\n\n")
    for remark in (*report.remarks, *report.findings):
        out.print(terminal.plain(remark))
    for warning in report.body["warnings"]:
        terminal.warn(warning, out)


def summary_report(
    stats: Metrics, by: str = "model", form: str = "table", ranking: bool = True
) -> Report:
    """The fields and the models stand in the order that the gateway gave them."""
    place = {row["model"]: at for at, row in enumerate(stats["table"]["rows"])}

    def ranked(key: str) -> list[Metrics]:
        return sorted(stats[key], key=lambda entry: place[entry["agent_ref"]["name"]])

    models, repeats = ranked("agent_metrics"), ranked("repeat_level_metrics")
    fields = [entry["name"] for entry in stats["fields"]]
    scores = [field for field in fields if field not in MEASURES]
    if by == "task":
        tables = [_breakdown("Tasks", stats["group_level_metrics"], "task", "num_rollouts", fields)]
    elif by == "repeat":
        tables = [_breakdown("Repeats", repeats, "_ng_rollout_index", "sample_count", fields)]
    elif by.startswith("step"):
        tables = [_steps(ranked("step_level_metrics"), fields, form)]
    elif by == "subset":
        tables = [
            _means(ranked("subset_level_metrics"), fields, form, ["subset"]),
            replace(
                _means(ranked("subset_averages"), scores, form, []), title="Average of the subsets"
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
    if not ranking:
        return Report(stats, _heading(stats), tables, list(_remarks(stats, by)))
    tables += [_ranking(stats["table"], by)] if by in ("model", "subset") else []
    warnings = zip(stats["table"]["warnings"], stats["table"]["warning_codes"], strict=True)
    said = ("partial", "pooled_steps")  # the summary has its own words for these
    findings = [f"In the ranking, {text}." for text, code in warnings if code not in said]
    remarks = [*_remarks(stats, by), *_about_ranking(stats, by)]
    return Report(stats, _heading(stats), tables, remarks, findings)


def _ranking(table: Metrics, by: str) -> FigureTable:
    """The body of /stats/table, one cell to a line. A single cell would only repeat the means."""
    columns, rows = table["columns"], []
    is_brief = by != "subset" and len(columns) > MOST_SUBSETS_SHOWN
    has_subsets = len({column["name"] for column in columns}) > 1
    for at, column in enumerate(columns if len(columns) * len(table["rows"]) > 1 else []):
        for row in table["rows"] if column["average"] or not is_brief else []:
            model, cell = row["model"], row["cells"][at] or {}
            line = {"field": column["field"], "model": model, **cell}
            if has_subsets:
                line["subset"] = column["name"]
            if line.pop("top", None) is not None and "lower_is_better" in column:
                line["top"] = "yes" if cell["top"] else "no"
            if notes := [note for note in ("incomplete", "unranked") if model in table[note]]:
                line["note"] = ", ".join(notes)
            rows.append(line)
    names = ["field", "subset", "model", "value", LOW, HIGH, "tasks", "failed", "top", "note"]
    title = "Ranking, best first" if _is_ranked(table) else "Models, not ranked"
    return FigureTable(title, names, rows, split_by=None)


def _is_ranked(table: Metrics) -> bool:
    return any("lower_is_better" in column for column in table["columns"])


def _without_rates(fields: list[str]) -> list[str]:
    """Six columns of error rates would not fit a terminal."""
    return [field for field in fields if field.removeprefix(CORPUS) not in RATES]


def _heading(stats: Metrics) -> str:
    counts, kinds = stats["requests"], ", ".join(stats["ablated"])
    name = f"{stats['run']} (ablated: {kinds})" if kinds else stats["run"]
    return (
        f"Run {name}: {counts['total']:,} requests, {counts['ok']:,} ok, "
        f"{counts['failed']:,} failed. {_fates(stats)}Repeats from: {stats['repeats_from']}."
    )


def _fates(stats: Metrics) -> str:
    """A sample may take several requests, or none. This says what became of each."""
    fates = stats["samples"]
    if fates["answered"] == fates["planned"] and not stats["requests"]["failed"]:
        return ""
    counts = (f"{fates[fate]:,} {fate}" for fate in FATES if fates[fate] or fate == "answered")
    return f"Of {fates['planned']:,} samples: {', '.join(counts)}. "


def _remarks(stats: Metrics, by: str) -> Iterator[str]:
    for entry in stats["fields"]:
        name, signature = entry["name"], stats["signatures"].get(entry["name"].removeprefix(CORPUS))
        if name.startswith(CORPUS) and "description" in entry:
            is_published = name == stats.get("headline") and name in PUBLISHED
            lead = ", the figure that papers report" if is_published else ""
            yield f"{name}: {entry['description']}{lead}{f' ({signature})' if signature else ''}."
    for kind, title in (("changes", "Changes to requests"), ("flags", "Flagged replies")):
        if counts := stats["requests"][kind]:
            yield f"{title}: {', '.join(f'{name} ({count:,})' for name, count in counts.items())}"
    if by == "model" and stats.get("steps", 0) > 1:
        yield f"The figures pool {stats['steps']:,} steps. --by step gives each step's own."
    if by.startswith("step") and not stats["step_level_metrics"]:
        yield "No sample has a step. Set the request option 'step', or post it with the scores."
    if by == "repeat" and not stats["repeat_level_metrics"]:
        yield "No model of this run has more than one repeat."
    if by == "subset" and not stats["subset_level_metrics"]:
        yield "No sample has a subset. Set the request option 'subset', or post it with the scores."


def _about_ranking(stats: Metrics, by: str) -> Iterator[str]:
    table = stats["table"]
    if len(table["rows"]) > 1 and _is_ranked(table) and by in ("model", "subset"):
        yield "top: not clearly worse than the best, by a paired test with Holm's correction."
        if sum(bool(entry.get("leads")) for entry in stats["fields"]) > 1:
            yield "The order rests on all the scores. Each counts in proportion to its tasks."
    if by == "model" and any(column["average"] for column in table["columns"]):
        yield "The means pool all tasks. The ranking's average gives each subset the same weight."


def _row(entry: Metrics, keys: dict[str, str], **labels: Any) -> Metrics:
    values = {column: entry[key] for column, key in keys.items() if key in entry}
    return {"model": entry["agent_ref"]["name"], **labels, **values}


def _mean_key(field: str, entries: list[Metrics]) -> str:
    """A corpus figure has no mean. A posted score may have a name like one, though."""
    is_corpus = field.startswith(CORPUS) and not any(
        f"mean_across_tasks/{field}" in entry or f"mean/{field}" in entry for entry in entries
    )
    return field if is_corpus else f"mean/{field}"


def _means(entries: list[Metrics], fields: list[str], form: str, labels: list[str]) -> FigureTable:
    """Each task counts the same in a mean, as in the ranking and in comparisons."""
    rows = []
    for field in fields:
        mean = _mean_key(field, entries)
        keys = {
            name: f"{name}/{mean if 'repeats' in name else field}" for name in INTERVALS + OWN_MEANS
        }
        keys["mean"] = mean if mean == field else keys["mean_across_tasks"]
        keys["tasks"] = f"count_across_tasks/{field}"
        having = [entry for entry in entries if keys["mean"] in entry]
        sizes = {entry.get(key) for entry in having for key in (keys["tasks"], "task_count")}
        for entry in having:
            row = _row(entry, keys, field=field, **{name: entry[name] for name in labels})
            with_tasks = bool(labels) or len(sizes) > 1
            rows.append(_for_people(row, with_tasks) if form in FOR_PEOPLE else row)
    columns = ["field", "model", *labels, "mean", *INTERVALS, *OWN_MEANS, "tasks"]
    return FigureTable("Means", columns, rows)


def _for_people(row: Metrics, with_tasks: bool) -> Metrics:
    """Leaves out what says nothing new."""
    row.pop("mean_across_tasks", None)
    if math.isclose(row.get("mean_across_repeats", math.nan), row["mean"], rel_tol=1e-3):
        del row["mean_across_repeats"]
    if not with_tasks:
        row.pop("tasks", None)
    return row


def _steps(entries: list[Metrics], fields: list[str], form: str) -> FigureTable:
    """Each figure's curve. People are shown the scores, and best@k for each step's largest k."""
    scores, rows = [field for field in fields if field not in MEASURES], []
    for field in (scores or fields) if form in FOR_PEOPLE else fields:
        mean = field if _mean_key(field, entries) == field else f"mean_across_tasks/{field}"
        keys = {end: f"{end}_across_tasks/{field}" for end in (LOW, HIGH)}
        keys |= {"step": "step", "subset": "subset", "mean": mean}
        keys["tasks"] = f"count_across_tasks/{field}"
        for entry in (entry for entry in entries if mean in entry):
            tries = [row for row in _at_k_rows(entry) if row["field"] == field]
            rows.append(
                _row(entry, keys, field=field) | max(tries, key=itemgetter("k"), default={})
            )
    columns = ["field", "model", "subset", "step", "mean", LOW, HIGH, "tasks", "k", *AT_K]
    return FigureTable("Steps", columns, rows)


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
    if any("step" in entry for entry in entries):
        keys["step"] = "step"
    for field in fields:
        key = _mean_key(field, entries)
        if any(key in entry for entry in entries):
            keys[key if field in (*keys, "model") else field] = key  # a score may be called "task"
    return FigureTable(title, ["model", *keys], [_row(entry, keys) for entry in entries])


def _totals(models: list[Metrics]) -> FigureTable:
    return FigureTable("Totals and latency", ["model", *TOTALS], [_row(m, TOTALS) for m in models])
