"""One table of figures, written for a terminal, as Markdown or as CSV."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from rich.cells import cell_len

from earpiece.cli.support.terminal import visible

LOW, HIGH = "ci_low_95", "ci_high_95"
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
# What a spreadsheet would turn into a number, a date, a time or a truth value.
_CONVERTED = re.compile(
    r"\s*(?:[$€£(.]?\d[\d.,:/\-% )]*(?:e[+-]?\d+)?|true|false)\s*", re.IGNORECASE
)


@dataclass(frozen=True)
class Table:
    """A row maps column names to values. It leaves out those that it has no value for."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Mapping[str, Any]]

    def shown(self) -> list[str]:
        """The columns with a value. An interval's two ends share one."""
        used = (name for name in self.columns if any(name in row for row in self.rows))
        return [name for name in used if not name.startswith(HIGH)]

    def is_text(self, column: str) -> bool:
        return any(isinstance(row.get(column), str) for row in self.rows)

    def split_by(self, column: str) -> list["Table"]:
        """One table per value of the column, which moves into the title."""
        if column not in self.columns:
            return [self]
        groups = defaultdict(list)
        for row in self.rows:
            groups[row[column]].append(row)
        rest = [name for name in self.columns if name != column]
        return [Table(f"{self.title}: {value}", rest, rows) for value, rows in groups.items()]


def as_text(table: Table) -> list[str]:
    """Aligned lines, the headings first. No figure is ever cut to fit a terminal."""
    columns = []
    for name in table.shown():
        cells = [visible(_heading(name)), *(visible(_cell(row, name)) for row in table.rows)]
        width = max(map(cell_len, cells))
        gaps = [(cell, " " * (width - cell_len(cell))) for cell in cells]
        left = table.is_text(name)
        columns.append([cell + gap if left else gap + cell for cell, gap in gaps])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def as_markdown(table: Table) -> str:
    shown = table.shown()
    lines = [
        [markdown_text(_heading(name)) for name in shown],
        ["---" if table.is_text(name) else "---:" for name in shown],
        *([_markdown_cell(row, name) for name in shown] for row in table.rows),
    ]
    body = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    return f"### {markdown_text(table.title)}\n\n{body}"


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", visible(text))


def write_csv(out: IO[str], columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Text is quoted and numbers are not, so a spreadsheet set to semicolons splits no name."""
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    csv.writer(out, lineterminator="\n").writerow(map(_csv_cell, columns))
    writer.writerows([_csv_cell(row.get(name)) for name in columns] for row in rows)


def number(value: float) -> str:
    """Four digits or so, with no exponent but for the very small."""
    if isinstance(value, int) or abs(value) >= 1000:
        return f"{value:,.0f}"
    if 1e-12 < abs(value) < 0.001:
        return f"{value:.1e}"
    return f"{value:z.{4 if abs(value) < 1 else 3 if abs(value) < 10 else 1}f}"


def _heading(column: str) -> str:
    if column.startswith(LOW):
        return "95%" + (column.removeprefix(LOW).replace("_", " ") or " interval")
    return column


def _cell(row: Mapping[str, Any], column: str) -> str:
    if (value := row.get(column)) is None or isinstance(value, str):
        return value or ""
    if column.startswith(LOW):
        return f"[{number(value)}, {number(row[column.replace(LOW, HIGH)])}]"
    return number(value)


def _markdown_cell(row: Mapping[str, Any], column: str) -> str:
    text = _cell(row, column)
    return markdown_text(text) if isinstance(row.get(column), str) else text


def _csv_cell(value: Any) -> Any:
    """An apostrophe goes before text that a spreadsheet would run or convert."""
    if not isinstance(value, str):
        return value
    risky = _FORMULA.match(value) or _CONVERTED.fullmatch(value) or value.startswith("'")
    return "'" + visible(value) if risky else visible(value)
