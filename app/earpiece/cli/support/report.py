"""Prints a report in the format that its user asked for."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from earpiece.cli.support import terminal
from earpiece.cli.support.tables import Table, as_markdown, for_terminal, markdown_text, write_csv


@dataclass(frozen=True)
class Report:
    body: dict[str, Any]  # as the gateway gave it
    heading: str
    tables: Sequence[Table]  # CSV has room only for the first
    remarks: Sequence[str] = ()


def add_format_argument(parser: argparse.ArgumentParser) -> None:
    choices = ("table", "json", "csv", "markdown")
    parser.add_argument("--format", choices=choices, default="table", help="default: %(default)s")


def print_report(report: Report, form: str) -> None:
    out, warnings = terminal.console(), report.body.get("warnings", [])
    tables = [table for table in report.tables if table.rows]
    if form == "json":
        print(json.dumps(report.body, indent=2))
    elif form == "csv":
        write_csv(sys.stdout, report.tables[0].columns, report.tables[0].rows)
        for warning in warnings:
            terminal.warn(warning)
    elif form == "markdown":
        print(markdown_text(report.heading), end="\n\n")
        print(*map(as_markdown, tables), sep="\n")
        for line in (*report.remarks, *(f"Warning: {warning}" for warning in warnings)):
            print(f"- {markdown_text(line)}")
    else:
        out.print(terminal.plain(report.heading, "bold"), end="\n\n")
        for table in tables:
            out.print(for_terminal(table))
            out.print()
        for remark in report.remarks:
            out.print(terminal.plain(remark))
        for warning in warnings:
            terminal.warn(warning, out)
