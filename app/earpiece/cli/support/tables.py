"""One table of figures, written for a terminal or as Markdown."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from earpiece.reports.formats import markdown_text
from earpiece.reports.wording import number, visible

LOW, HIGH = "ci_low_95", "ci_high_95"


@dataclass(frozen=True)
class FigureTable:
    """A titled table. Each row maps column names to values, and may leave columns out."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Mapping[str, Any]]
    split_by: str | None = "model"  # in a terminal, each value of this column gets its own table

    def shown(self) -> list[str]:
        """The columns that have a value. The two ends of an interval are shown as one column."""
        used = (name for name in self.columns if any(name in row for row in self.rows))
        return [name for name in used if not name.startswith(HIGH)]

    def is_text(self, column: str) -> bool:
        return any(isinstance(row.get(column), str) for row in self.rows)

    def parts(self) -> list["FigureTable"]:
        """The tables for a terminal. The value of `split_by` moves into the title."""
        if (column := self.split_by) is None or column not in self.columns:
            return [self] if self.rows else []
        groups = defaultdict(list)
        for row in self.rows:
            groups[row[column]].append(row)
        rest = [name for name in self.columns if name != column]
        return [FigureTable(f"{self.title}: {value}", rest, rows) for value, rows in groups.items()]


def as_text(table: FigureTable) -> list[str]:
    """Aligned lines, the headings first. No figure is ever cut to fit a terminal."""
    grid, columns = Table.grid(padding=(0, 2)), []
    for name in table.shown():
        cells = [_heading(name), *(_cell(row, name) for row in table.rows)]
        grid.add_column(justify="left" if table.is_text(name) else "right", no_wrap=True)
        columns.append(Text("\n".join(map(visible, cells))))
    grid.add_row(*columns)  # one tall row, which rich draws much faster than many
    lines = Console(width=1_000_000).render_lines(grid, pad=False)
    return ["".join(part.text for part in line).rstrip() for line in lines]


def as_markdown(table: FigureTable) -> str:
    shown = table.shown()
    lines = [
        [markdown_text(_heading(name)) for name in shown],
        ["---" if table.is_text(name) else "---:" for name in shown],
        *([_markdown_cell(row, name) for name in shown] for row in table.rows),
    ]
    body = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    return f"### {markdown_text(table.title)}\n\n{body}"


def _heading(column: str) -> str:
    if column.startswith(LOW):
        return "95%" + (column.removeprefix(LOW).replace("_", " ") or " interval")
    return column.replace("mean_across_", "mean across ")


def _cell(row: Mapping[str, Any], column: str) -> str:
    if (value := row.get(column)) is None or isinstance(value, str):
        return value or ""
    if column.startswith(LOW):
        return f"[{number(value)}, {number(row[column.replace(LOW, HIGH)])}]"
    return number(value)


def _markdown_cell(row: Mapping[str, Any], column: str) -> str:
    text = _cell(row, column)
    return markdown_text(text) if isinstance(row.get(column), str) else text
