"""Lays bodies of /stats/compare out as a table, and says what they mean."""

from typing import Any

from earpiece.cli.support.report import Report
from earpiece.cli.support.tables import HIGH, LOW, Table, number

FIGURES = ["tasks", "mean", "other_mean", "difference", "se", LOW, HIGH, "p_value"]
SIDES = ["run", "model", "other_run", "other_model", "field"]


def comparison_report(found: dict[str, Any], form: str) -> Report:
    a, b = _names(found)
    columns = SIDES + FIGURES if form == "csv" else FIGURES
    heading = f"{found['field']}: {a} minus {b}"
    return Report(found, heading, [Table("Paired by task", columns, [found])], [verdict(found)])


def verdict(found: dict[str, Any]) -> str:
    a, b = _names(found)
    if LOW not in found:
        return f"Too few shared tasks to compare {found['field']} of {a} and {b}."
    evidence = f"95% interval {number(found[LOW])} to {number(found[HIGH])}"
    if "p_value" in found:
        evidence += f", p = {found['p_value']:.2g}"
    if found[LOW] <= 0 <= found[HIGH]:
        return f"No clear difference in {found['field']} between {a} and {b} ({evidence})."
    side = "higher" if found["difference"] > 0 else "lower"
    by = number(abs(found["difference"]))
    return f"{found['field']} is {side} for {a} than for {b}, by {by} ({evidence})."


def _names(found: dict[str, Any]) -> tuple[str, str]:
    if found["run"] == found["other_run"]:
        return found["model"], found["other_model"]
    return f"{found['model']} in {found['run']}", f"{found['other_model']} in {found['other_run']}"
