"""Turns the rounds' figures into Markdown tables."""

from collections import Counter
from statistics import median

from benchmarks.peers.contenders import BASELINE, DIRECT, EARPIECE
from benchmarks.peers.loads import LOADS, START, START_TITLE, TARGETS

HEADINGS = {
    "start_s": "seconds",
    "cpu_ms": "CPU ms per request",
    "per_second": "requests/s",
    "p50_ms": "p50 ms",
    "p99_ms": "p99 ms",
    "added_p50_ms": "added p50 ms",
    "added_p99_ms": "added p99 ms",
    "peak_mib": "peak MiB",
    "growth": "memory growth / body",
    "errors": "errors",
}


def summarise(rounds):
    """`rounds[load][contender]` is a list of figures. Gives their medians, and all errors."""
    summary = {}
    for load, contenders in rounds.items():
        summary[load] = {name: _medians(turns) for name, turns in contenders.items()}
        direct = summary[load].get(DIRECT, {})
        for name, figures in summary[load].items():
            for key in {"p50_ms", "p99_ms"} & figures.keys() & direct.keys():
                if name != DIRECT:
                    figures[f"added_{key}"] = figures[key] - direct[key]
    return summary


def _medians(turns):
    columns = {key: [turn[key] for turn in turns if key in turn] for key in HEADINGS}
    figures = {key: median(values) for key, values in columns.items() if values}
    if "faults" in turns[0]:
        faults = sum((Counter(turn["faults"]) for turn in turns), Counter())
        figures |= {"errors": faults.total(), "faults": dict(faults.most_common(3))}
    return figures


def title(load):
    return START_TITLE if load == START else LOADS[load].title


def number(value):
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def markdown(summary):
    sections = [_load_section(load, contenders) for load, contenders in summary.items()]
    rows = [
        _target_row(target, summary)
        for target in TARGETS
        if target.load in summary
        and (target.against != BASELINE or BASELINE in summary[target.load])
    ]
    targets = _table(["load", "Earpiece's figure", "target", "measured", "result"], rows)
    return "\n\n".join([*sections, f"### Targets\n\n{targets}"])


def _load_section(load, contenders):
    keys = [key for key in HEADINGS if any(key in figures for figures in contenders.values())]
    rows = [
        [name, *(number(figures[key]) if key in figures else "" for key in keys)]
        for name, figures in contenders.items()
    ]
    faults = "".join(
        f"\n- {name}, {count} times: {fault}"
        for name, figures in contenders.items()
        for fault, count in figures.get("faults", {}).items()
    )
    table = _table(["", *map(HEADINGS.get, keys)], rows)
    return f"### {title(load)}\n\n{table}\n{faults}".rstrip()


def _target_row(target, summary):
    ours = summary[target.load].get(EARPIECE, {})
    theirs = summary[target.load].get(target.against, {}) if target.against else {target.figure: 1}
    what = HEADINGS[target.figure] + (f", over {target.against}'s" if target.against else "")
    head = [title(target.load), what, f"at most {_ratio(target.limit)}"]
    if ours.get("errors") and target.figure != "errors":
        return [*head, "", "missed: wrong replies"]
    if target.figure not in ours or target.figure not in theirs:
        return [*head, "", "not measured"]
    value = ours[target.figure] / theirs[target.figure]
    return [*head, _ratio(value), "met" if value <= target.limit else "missed"]


def _ratio(value):
    return f"1/{number(1 / value)}" if 0 < value < 0.5 else number(value)


def _table(headings, rows):
    widths = [max(3, *map(len, column)) for column in zip(headings, *rows, strict=True)]
    lines = [headings, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
