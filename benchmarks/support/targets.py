"""How every benchmark states its targets, prints them, and turns a miss into exit status 1."""

from typing import NamedTuple

MET, MISSED, NOT_RUN = "met", "MISSED", "not run"


class Check(NamedTuple):
    """A row of the table of targets."""

    what: str
    target: str
    measured: str
    result: str


def at_most(what, value, limit):
    return Check(what, f"at most {number(limit)}", number(value), MET if value <= limit else MISSED)


def at_least(what, value, limit):
    result = MET if value >= limit else MISSED
    return Check(what, f"at least {number(limit)}", number(value), result)


def holds(claim, is_true):
    return Check(claim, "yes", "yes" if is_true else "no", MET if is_true else MISSED)


def none_of(what, faults):
    """The target is that the list of faults is empty."""
    return Check(what, "none", "; ".join(faults) or "none", MISSED if faults else MET)


def judge(checks):
    """Prints the checks, and returns the benchmark's exit status."""
    checks = list(checks)
    print(f"\n### Targets\n\n{table(['', 'target', 'measured', 'result'], checks)}", flush=True)
    return int(any(check.result == MISSED for check in checks))


def number(value):
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def table(headings, rows):
    """In Markdown, with its columns aligned."""
    widths = [max(3, *map(len, column)) for column in zip(headings, *rows, strict=True)]
    lines = [headings, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
