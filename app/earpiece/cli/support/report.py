"""Prints a report in the format that its user asked for."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Console

from earpiece.cli.support import terminal
from earpiece.cli.support.tables import FigureTable, as_markdown, as_text, markdown_text, write_csv

FOR_PEOPLE = ("table", "markdown")  # the other formats are read by programs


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
