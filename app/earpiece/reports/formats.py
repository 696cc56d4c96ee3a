"""Writes the body of /stats/table for a terminal, a document or a spreadsheet.

Names come from users, models and servers, so each format makes them plain text in its own way.
"""

import csv
import html
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import IO, Any, NamedTuple

from rich.cells import cell_len

from earpiece.reports.wording import description, label, number, visible

Json = dict[str, Any]

LOW, HIGH = "ci_low_95", "ci_high_95"
_DAGGER, _GAP = "†", "   "
_CSV_COLUMNS = ("model", "subset", "field", "value", LOW, HIGH, "tasks", "failed", "top", "note")
_LOSS_COLUMNS = ("perturb", "difference", f"difference_{LOW}", f"difference_{HIGH}")

_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
# What a spreadsheet would turn into a number, a date, a time or a truth value.
_CONVERTED = re.compile(
    r"\s*(?:[$€£(.]?\d[\d.,:/\-% )]*(?:e[+-]?\d+)?|true|false)\s*", re.IGNORECASE
)
_LATEX = {
    **{special: "\\" + special for special in "#$%&_{}"},
    **{option: f"{{{option}}}" for option in "[]*"},  # which the line before would take as its own
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    _DAGGER: r"$\dagger$",
}
# An article's line holds about so many digits, and a letter of an interval is this much of one.
_PAGE_LETTERS, _SMALL_TYPE = 72, 0.7
_MINUS = re.compile(r"-(?=\d)")
_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=[`!?])(?=`)|(?<=')(?=')|(?<=,)(?=,)")
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
_BY_ENGINE = r"\providecommand{\unicodetext}[2]{\ifdefined\Umathchar#1\else#2\fi}"


class _Cell(NamedTuple):
    """A figure, and what stands after it in smaller or plainer type."""

    figure: str = "-"
    detail: str = ""
    is_bold: bool = False


class _Grid(NamedTuple):
    """One table as people read it. Each row has a model's name and its cells."""

    caption: str
    headings: list[str]
    rows: list[tuple[str, list[_Cell]]]
    notes: list[str]


def render(table: Json, form: str, *, ansi: bool = False, width: int = 1_000_000) -> str:
    """`ansi` and `width` are a terminal's. Columns that do not fit it go on below."""
    if form == "json":
        return json.dumps(table, indent=2) + "\n"
    if form == "csv":
        columns = _CSV_COLUMNS + (_LOSS_COLUMNS if "perturbations" in table else ())
        write_csv(out := io.StringIO(), columns, _csv_rows(table))
        return out.getvalue()
    if form == "table":
        return "\n".join(_text(grid, ansi, width) for grid in _grids(table, "* marks"))
    write = {"markdown": _markdown, "latex": _latex, "html": _html}[form]
    return "\n".join(map(write, _grids(table, "Bold marks")))


def _grids(table: Json, marks: str) -> Iterator[_Grid]:
    columns, rows = table["columns"], table["rows"]
    is_ranked = [len(rows) > 1 and column.get("lower_is_better") is not None for column in columns]
    lines = []
    for row in rows:
        cells = [
            _Cell(_figure(cell["value"], column), _interval(cell, column), ranked and cell["top"])
            if cell
            else _Cell()
            for cell, column, ranked in zip(row["cells"], columns, is_ranked, strict=True)
        ]
        lines.append((row["model"] + (f" {_DAGGER}" if _note(table, row) else ""), cells))
    notes = ["Brackets hold 95% intervals."] if columns else ["The run has no scores."]
    if any(is_ranked):
        notes.append(
            f"{marks} each model that is not clearly worse than the column's best "
            "(paired test, Holm's correction)."
        )
    if any(column["average"] for column in columns):
        notes.append("An average gives each subset the same weight.")
    notes += [f"{_DAGGER} {row['model']}: {note}." for row in rows if (note := _note(table, row))]
    notes += [f"Warning: {text}." for text in table["warnings"]]
    step = f", at step {table['step']}" if "step" in table else ""
    caption = " ".join([f"Run {table['run']}{step}.", *dict.fromkeys(map(_legend, columns))])
    yield _Grid(caption, [_heading(column, columns) for column in columns], lines, notes)
    for kind, losses in groupby(table.get("perturbations", ()), lambda loss: loss["perturb"]):
        yield _loss_grid(table, kind, list(losses))


def _loss_grid(table: Json, kind: str, losses: list[Json]) -> _Grid:
    found = {(loss["model"], loss["subset"], loss["field"]): loss for loss in losses}
    models, places = {key[0] for key in found}, {key[1:] for key in found}
    columns = [one for one in table["columns"] if (one["name"], one["field"]) in places]

    def cell(model: str, column: Json) -> _Cell:
        if not (loss := found.get((model, column["name"], column["field"]))):
            return _Cell()
        change = f"{_figure(loss['difference'], column, '+')} {_interval(loss, column)}".strip()
        return _Cell(_figure(loss["value"], column), f"({change})")

    rows = [row["model"] for row in table["rows"] if row["model"] in models]
    return _Grid(
        f"Run {losses[0]['run']}: the same tasks with {kind}.",
        [_heading(column, table["columns"]) for column in columns],
        [(model, [cell(model, column) for column in columns]) for model in rows],
        [
            "Parentheses hold the change from clean audio, paired by task, with its 95% interval.",
            *_on_fewer_tasks(table, found),
        ],
    )


def _on_fewer_tasks(table: Json, losses: dict[tuple[str, str, str], Json]) -> Iterator[str]:
    """A note for each perturbed figure that lacks some tasks of the clean one."""
    for row in table["rows"]:
        for column, cell in zip(table["columns"], row["cells"], strict=True):
            loss = losses.get((row["model"], column["name"], column["field"]))
            if loss and cell and loss["tasks"] < cell["tasks"]:
                yield (
                    f"{row['model']}, {_heading(column, table['columns'])}: this rests on "
                    f"{loss['tasks']:,} of the {cell['tasks']:,} tasks, whose clean figure is "
                    f"{_figure(loss['clean_value'], column)}."
                )


def _figure(value: float, column: Json, sign: str = "") -> str:
    if column.get("percent"):
        return f"{100 * value:{sign}z.2f}"
    return (sign if value >= 0 else "") + number(float(value))


def _interval(cell: Json, column: Json) -> str:
    if cell.get(LOW) is None:
        return ""
    return f"[{_figure(cell[LOW], column)}, {_figure(cell[HIGH], column)}]"


def _measure(column: Json) -> str:
    return label(column["field"]) + (" (%)" if column.get("percent") else "")


def _heading(column: Json, columns: list[Json]) -> str:
    if all(other["name"] == "all" for other in columns):
        return _measure(column)
    is_alike = all(other["field"] == column["field"] for other in columns)
    return f"{column['name']}" if is_alike else f"{column['name']}, {_measure(column)}"


def _legend(column: Json) -> str:
    better = {True: "lower is better", False: "higher is better", None: "not ranked"}
    parts = description(column["field"]), better[column.get("lower_is_better")]
    return f"{_measure(column)}: {'; '.join(filter(None, parts))}."


def _note(table: Json, row: Json) -> str:
    notes = [note for note in ("incomplete", "unranked") if row["model"] in table[note]]
    if any(cell and cell["failed"] for cell in row["cells"]):
        notes.append("some samples failed or were refused")
    return ", ".join(notes)


def _csv_rows(table: Json) -> Iterator[Json]:
    """A line for each cell, with the figures as they are in JSON."""
    for row in table["rows"]:
        for column, cell in zip(table["columns"], row["cells"], strict=True):
            names = {"model": row["model"], "subset": column["name"], "field": column["field"]}
            is_ranked = cell and column.get("lower_is_better") is not None
            top = cell["top"] if is_ranked else None
            yield names | (cell or {}) | {"top": top, "note": _note(table, row)}
    for loss in table.get("perturbations", ()):  # its interval is the difference's
        yield {f"difference_{key}" if key in (LOW, HIGH) else key: loss[key] for key in loss}


def _blocks(sizes: Sequence[float], room: float) -> list[list[int]]:
    """The places of the columns, in blocks that each fit the room."""
    blocks, used = [list[int]()], 0.0
    for at, size in enumerate(sizes):
        if at and used + size > room:
            blocks, used = [*blocks, []], 0
        blocks[-1].append(at)
        used += size
    return blocks


def _text(grid: _Grid, ansi: bool, width: int) -> str:
    def padded(texts: list[str]) -> list[str]:
        size = max(map(cell_len, texts := list(map(visible, texts))))
        return [text + " " * (size - cell_len(text)) for text in texts]

    names, columns, sizes = padded(["Model", *(name for name, _ in grid.rows)]), [], []
    for at, heading in enumerate(grid.headings):
        cells = [row[at] for _, row in grid.rows]
        digits = max(len(cell.figure) for cell in cells)
        marked = (
            f"{one.figure:>{digits}}{'*' if one.is_bold else ' '} {one.detail}" for one in cells
        )
        column = padded([heading, *marked])
        sizes.append(len(_GAP) + cell_len(column[0]))
        for line, cell in enumerate(cells, 1):
            if ansi and cell.is_bold:
                column[line] = f"\x1b[1m{column[line]}\x1b[0m"
        columns.append(column)
    blocks = [
        list(map(_GAP.join, zip(names, *(columns[at] for at in block), strict=True)))
        for block in _blocks(sizes, width - cell_len(names[0]))
    ]
    parts = [[visible(grid.caption)], *blocks, list(map(visible, grid.notes))]
    return "\n".join("".join(line.rstrip() + "\n" for line in part) for part in parts)


def _lines(grid: _Grid, text: Callable[[str], str], bold: str) -> list[list[str]]:
    """The headings and the rows. `bold` has %s where a figure goes."""
    lines = [list(map(text, ["Model", *grid.headings]))]
    for name, cells in grid.rows:
        written = (
            f"{bold % one.figure if one.is_bold else one.figure} {one.detail}" for one in cells
        )
        lines.append([text(name), *map(str.rstrip, written)])
    return lines


def _markdown(grid: _Grid) -> str:
    headings, *rows = _lines(grid, markdown_text, "**%s**")
    lines = [headings, ["---", *["---:"] * len(grid.headings)], *rows]
    body = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    notes = "".join(f"- {markdown_text(note)}\n" for note in grid.notes)
    return f"{markdown_text(grid.caption)}\n\n{body}\n{notes}"


def _html(grid: _Grid) -> str:
    def text(name: str) -> str:  # Jupyter would take what is between two dollars for a formula
        return html.escape(visible(name)).replace("$", "<span>$</span>")

    headings, *rows = _lines(grid, text, "<b>%s</b>")
    head = "".join(f"<th>{cell}</th>" for cell in headings)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>\n" for row in rows)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{text(grid.caption)}</p>\n'
        f"<table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{body}</tbody>\n</table>\n"
        f"<p>{'<br>'.join(map(text, grid.notes))}</p></div>\n"
    )


def _latex(grid: _Grid) -> str:
    """If the page is too narrow, intervals go below their figures, and then columns into blocks."""

    def sizes(join: Callable[[tuple[float, float]], float]) -> list[float]:
        found = []
        for at, heading in enumerate(grid.headings):
            cells = (row[at] for _, row in grid.rows)
            widths = (join((len(one.figure), _SMALL_TYPE * len(one.detail))) for one in cells)
            found.append(2 + max(cell_len(heading), *widths))
        return found

    room = _PAGE_LETTERS - max(map(cell_len, ["Model", *(name for name, _ in grid.rows)]))
    is_stacked = sum(sizes(sum)) > room
    lines = [r"\begin{table}", r"\centering\small\setlength{\tabcolsep}{4pt}"]
    for block in _blocks(sizes(max if is_stacked else sum), room):
        lines += _tabular(grid, block, is_stacked)
    lines += [
        rf"\caption{{{_latex_text(grid.caption)}}}",
        r"\footnotesize",
        *map(_latex_text, grid.notes),
        r"\end{table}",
    ]
    needs = [r"% Needs \usepackage{booktabs}"]
    if any(r"\unicodetext" in line for line in lines):
        needs.append(_BY_ENGINE)
    return "\n".join([*needs, *lines, ""])


def _tabular(grid: _Grid, block: list[int], is_stacked: bool) -> list[str]:
    rows = [list(map(_latex_text, ["Model", *(grid.headings[at] for at in block)]))]
    for name, own in grid.rows:
        cells = [own[at] for at in block]
        figures = [rf"\textbf{{{one.figure}}}" if one.is_bold else one.figure for one in cells]
        details = [one.detail and rf"{{\scriptsize {one.detail}}}" for one in cells]
        inline = list(map(" ".join, zip(figures, details, strict=True)))
        for label_cell, parts in (
            ((name, figures), ("", details)) if is_stacked else ((name, inline),)
        ):
            rows.append([_latex_text(label_cell), *(_MINUS.sub("$-$", part) for part in parts)])
    headings, *body = (" & ".join(cells) + r" \\" for cells in rows)
    return [
        rf"\begin{{tabular}}{{l{'r' * len(block)}}}",
        *(r"\toprule", headings, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}\par\smallskip",
    ]


def _latex_text(text: str) -> str:
    """pdfLaTeX stops at most scripts, so it is given their code points in place of the letters."""
    parts = []
    for is_known, letters in groupby(unicodedata.normalize("NFC", visible(text)), _suits_pdflatex):
        part = "".join(letters)
        if is_known:
            parts.append(_LIGATURE.sub("{}", "".join(_LATEX.get(one, one) for one in part)))
        else:
            codes = " ".join(f"U+{ord(one):04X}" for one in part)
            parts.append(rf"\unicodetext{{{part}}}{{({codes})}}")
    return "".join(parts)


def _suits_pdflatex(letter: str) -> bool:
    if letter.isascii() or letter in f"ßæÆøØœŒłŁı–—{_DAGGER}":
        return True
    return letter < "\u0180" and bool(_ACCENTED.fullmatch(unicodedata.normalize("NFD", letter)))


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", visible(text))


def write_csv(out: IO[str], columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Quotes all text, so that a spreadsheet which splits at semicolons keeps names whole."""
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    csv.writer(out, lineterminator="\n").writerow(map(_csv_cell, columns))
    writer.writerows([_csv_cell(row.get(name)) for name in columns] for row in rows)


def _csv_cell(value: Any) -> Any:
    """An apostrophe goes before text that a spreadsheet would run or convert."""
    if not isinstance(value, str):
        return value
    risky = _FORMULA.match(value) or _CONVERTED.fullmatch(value) or value.startswith("'")
    return "'" + visible(value) if risky else visible(value)
