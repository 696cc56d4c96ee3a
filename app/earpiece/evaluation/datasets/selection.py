"""Which rows are tasks: not totals, not what a corpus marks as unscorable, and of one split."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from earpiece.errors import UsageError
from earpiece.evaluation.datasets.cells import cell_text
from earpiece.evaluation.datasets.columns import ColumnRoles, RowCells
from earpiece.evaluation.datasets.source import AUDIO_FILE
from earpiece.tables.cells import are_units, is_missing, is_total
from earpiece.tables.rows import Row

# A reader gives its reason under this key to leave a row out. No column's name has a space.
LEFT_OUT = "left out"
SPLIT = re.compile(
    r"(?<![a-z])(?:train(?:ing)?|dev(?:elopment)?|valid(?:ation)?|val|test(?:ing)?|eval(?:uation)?)"
    r"(?![a-z])"
)
_SPLIT_FOLDER = re.compile(rf"{SPLIT.pattern}(?:[-_.\d].*)?")
# NIST's mark, also in TED-LIUM, and the tags of GigaSpeech's garbage segments and their like.
_NOT_SCORED = re.compile(
    r".*ignore_time_segment_in_scoring.*"
    r"|(?:\s*(?:<(?:sil|music|noise|other)>|[<\[](?:inaudible|unintelligible)[>\]]))+\s*",
    re.IGNORECASE | re.DOTALL,
)


def split_of(path: str) -> dict[str, str]:
    """The column `split` for a clip in a folder such as `train` or `dev-clean`."""
    folders = path.replace("\\", "/").split("/")[:-1]
    found = next((name for name in folders if _SPLIT_FOLDER.fullmatch(name.lower())), None)
    return {"split": found} if found else {}


class Selection:
    """Picks the rows of one data set, and notes those that it leaves out."""

    def __init__(self, roles: ColumnRoles, split: str | None, *, takes_all: bool) -> None:
        self._roles, self._wanted = roles, split and split.strip().lower()
        self._takes_all = takes_all
        self._left_out: dict[str, list[str]] = defaultdict(list)  # reason: places
        self._splits: dict[str, str] = {}  # each value that was seen, and its column
        self._splits_are_subsets = True
        self.rows_seen = 0

    def rows(self, rows: Iterable[Row], file_name: str) -> Iterator[Row]:
        for row in rows:
            self.rows_seen += 1
            cells = RowCells(self._without_gaps(row), self._roles)
            if self._takes_all:
                yield row
            elif reason := _why_left_out(cells):
                self._left_out[reason].append(f"{file_name}, {row.place}")
            elif self._is_wanted(cells):
                yield row

    def _without_gaps(self, row: Row) -> dict[str, object]:
        """Removes cells such as "None" and "NA" from the row, unless they may be meant."""
        for name in [name for name, cell in row.fields.items() if cell and is_missing(cell)]:
            if not self._roles.is_literal(name, row):
                del row.fields[name]
        return row.fields

    def _is_wanted(self, cells: RowCells) -> bool:
        column = cells.column("split") or ""
        split = cell_text(cells.take("split"))
        self._splits.setdefault(split, column)
        self._splits_are_subsets &= split == cell_text(cells.take("subset"))
        return not self._wanted or self._wanted in (split.lower(), _kind(split))

    def check_splits(self, source: str) -> None:
        """Refuses to score training data, or a development set, together with the test set."""
        names = sorted(filter(None, self._splits))
        listed = ", ".join(names[:12])
        if self._wanted:
            if not any(self._wanted in (name.lower(), _kind(name)) for name in names):
                found = f"Its splits are: {listed}" if names else "Its rows name no split"
                raise UsageError(f"--split: {source} has no '{self._wanted}'. {found}.")
            return
        kinds = set(map(_kind, names))
        has_training = not kinds.isdisjoint(("train", "training"))
        is_chosen = "split" in self._roles.chosen and len(names) > 1
        is_apart = self._splits_are_subsets and not has_training
        if (len(kinds) > 1 and not is_apart) or (has_training and "" in self._splits) or is_chosen:
            column = self._splits[names[0]]
            raise UsageError(
                f"{source} holds several splits: {listed}{', none' if '' in self._splits else ''}. "
                f"Choose one with --split NAME, or score each with --column subset={column}."
            )

    def split_columns(self) -> set[str]:
        return set(self._splits.values()) - {""}

    def subset_columns(self) -> tuple[str, ...]:
        """The column of splits, if it tells apart several of one kind, such as two test sets."""
        names = [name for name in self._splits if _kind(name)]
        taken = [name for name in names if self._wanted in (None, name.lower(), _kind(name))]
        return (self._splits[taken[0]],) if len(taken) > 1 else ()

    def warnings(self) -> Iterator[str]:
        for reason, places in self._left_out.items():
            yield f"Rows left out because {reason}: {len(places):,}, first at {places[0]}."


def _kind(split: str) -> str | None:
    found = SPLIT.search(split.lower())
    return found[0] if found else None


def _why_left_out(cells: RowCells) -> str | None:
    if reason := cells.fields.get(LEFT_OUT):
        return str(reason)
    if isinstance(text := cells.take("text"), str) and _NOT_SCORED.fullmatch(text):
        return None if cells.column("answer") else "the corpus marks them as not to be scored"
    if isinstance(clip := cells.take("audio"), str) and AUDIO_FILE.search(clip[-6:]):
        return None  # nearly every row ends here, without the slower checks below
    clips = cells.take_audio()
    if cells.column("messages") or not all(is_total(c) or are_units([c]) for c in clips):
        return None
    filled = [cell for cell in cells.fields.values() if cell not in (None, "")]
    if are_units(filled):
        return "they hold only units"
    # A question with no audio may well be named "sum", or be answered with "mean".
    is_question = cells.column("prompt") and not is_total(cells.take("prompt"))
    return "they are totals" if any(map(is_total, filled)) and not is_question else None
