"""Lays the body of /stats/compare out as a table."""

from typing import Any

from earpiece.cli.support.report import Report
from earpiece.cli.support.tables import HIGH, LOW, FigureTable
from earpiece.reports.bodies.comparison import side_names

FIGURES = ["tasks", "mean", "other_mean", "difference", "se", LOW, HIGH, "p_value"]
SIDES = ["run", "model", "other_run", "other_model", "field"]


def comparison_report(found: dict[str, Any], form: str) -> Report:
    a, b = side_names(found)
    columns = SIDES + FIGURES if form == "csv" else FIGURES
    table = FigureTable("Paired by task", columns, [found])
    return Report(found, f"{found['field']}: {a} minus {b}", [table], [found["verdict"]])


def verdict(found: dict[str, Any]) -> str:
    return str(found["verdict"])
