"""Turns the rounds' figures into Markdown tables, and holds them against the targets."""

from collections import Counter
from statistics import median

from benchmarks.peers.contenders import DIRECT, EARPIECE, FLOOR, LOW_FLOOR, ROUTER
from benchmarks.peers.loads import LOADS, START, START_TITLE, TARGETS
from benchmarks.support.targets import MISSED, NOT_RUN, Check, at_most, none_of, number, table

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


def markdown(summary):
    return "\n\n".join(_load_section(load, contenders) for load, contenders in summary.items())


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
    figures = table(["", *map(HEADINGS.get, keys)], rows)
    return f"### {title(load)}\n\n{figures}\n{faults}".rstrip()


def checks(summary, ran):
    """The targets of the summary's loads. `ran` names the contenders that took part."""
    wrong = [title(load) for load in summary if summary[load].get(EARPIECE, {}).get("errors")]
    yield none_of("Loads with wrong replies", wrong)
    took_part = {None, *ran, *([FLOOR, LOW_FLOOR] if ROUTER in ran else [])}
    for target in TARGETS:
        if target.load in summary and EARPIECE in ran:
            yield _check(target, summary[target.load], target.against in took_part)


def _check(target, contenders, is_run):
    ours = contenders.get(EARPIECE, {})
    theirs = contenders.get(target.against, {}) if target.against else {target.figure: 1}
    what = f"{title(target.load)}: {HEADINGS[target.figure]}"
    what += f", over {target.against}" if target.against else ""
    limit = f"at most {number(target.limit)}"
    if not is_run:
        return Check(what, limit, "", NOT_RUN)
    if ours.get("errors") and target.figure != "errors":
        return Check(what, limit, "wrong replies", MISSED)
    if target.figure not in ours or target.figure not in theirs:
        return Check(what, limit, "no figure", MISSED)
    return at_most(what, ours[target.figure] / theirs[target.figure], target.limit)
