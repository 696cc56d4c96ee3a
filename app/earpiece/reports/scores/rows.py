"""From one posted row to a `Score`, or to a message that names the row and what is wrong."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from earpiece.errors import BadRequest
from earpiece.records import Record, Score
from earpiece.reports.columns.fields import BUILT_IN_FIELDS, MEASURES
from earpiece.stats.corpus import BLEU, CHRF
from earpiece.tables.cells import AmbiguousNumber, Numerals, are_units, is_missing, is_total
from earpiece.tables.rows import Row

LABELS = ("run", "model", "task", "repeat", "request_id", "subset", "step", "group")
_EXPORTED = frozenset(Record.__struct_fields__) - set(LABELS)
_MOST_REPEATS = 2**31
_LARGEST_COUNT = 1e15
_LONGEST_SIGNATURE = 256
_MOST_CHOICES = 100_000
_NUMERAL = re.compile(r"\s*-?[\d.]+\s*$")


class BadScore(Exception):
    """A value is not a score. The text is the cause, for a message that names the row."""


class ScoreValues:
    """The reader of one batch's values. It remembers which columns hold text, and which scores."""

    def __init__(self) -> None:
        self.ignored: dict[str, tuple[str, str]] = {}  # with the place and value of the first cell
        self.is_export: bool | None = None
        self._scored: dict[str, str] = {}
        self._numerals = Numerals()

    def columns(self, place: str, fields: dict[str, Any]) -> dict[str, Any]:
        """A flat row's cells, without its labels and the columns of `earpiece export`."""
        if self.is_export is None:
            # In any other table, a column such as `cost` or `seed` is the user's own score.
            exported = len(_EXPORTED.intersection(fields))
            self.is_export = exported >= (2 if "request_id" in fields else 4)
        cells = {}
        for name, value in fields.items():
            if name in MEASURES or (self.is_export and name in _EXPORTED):
                self.ignored.setdefault(name, (place, ""))
            elif name == "choice":
                if whole_number(value) is None and value not in (None, ""):
                    self.ignored.setdefault(name, (place, shown(value)))  # such as an option
            elif name not in LABELS:
                cells[name.removeprefix("scores.")] = value
        for name in [name.removesuffix(".of") for name in cells if name.endswith(".of")]:
            if f"{name}.errors" in cells:  # a ratio, as pandas flattens it
                cells[name] = {"errors": cells.pop(f"{name}.errors"), "of": cells.pop(f"{name}.of")}
        return cells

    def add_cell(self, score: Score, name: str, value: Any, place: str) -> None:
        """As `add`, but a column of text alone is left out."""
        if self.add(score, name, value):
            self._scored.setdefault(name, place)
        elif name not in self.ignored:
            self.ignored[name] = place, shown(value)
        if name in self._scored and name in self.ignored:
            where, text = self.ignored[name]
            raise BadScore(
                f"the score '{name}' must be a finite number, true or false, not {text} ({where}). "
                f"Its column also has a number ({self._scored[name]}): empty that cell, or remove "
                "the column."
            )

    def add(self, score: Score, name: str, value: Any) -> bool:
        """Adds a number, a ratio or sacreBLEU's statistics. Returns False for anything else."""
        if isinstance(value, str) and value.startswith("{"):  # a CSV cell
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        if not isinstance(value, dict):
            if (number := self._number(value)) is not None:
                score.scores[name] = number
            return number is not None
        if "errors" in value or "of" in value:
            counts = self._counts([value.get("errors"), value.get("of")])
            if counts is None:
                raise BadScore(f"the ratio '{name}' needs 'errors' and 'of', each a number from 0.")
            score.counts[name] = counts
        elif "statistics" in value:
            self._add_statistics(score, name, value)
        return name in score.counts

    def _add_statistics(self, score: Score, name: str, given: dict[str, Any]) -> None:
        listed, signature = given["statistics"], given.get("signature") or ""
        fits = isinstance(listed, list) and len(listed) in (BLEU, CHRF)
        counts, value = self._counts(listed) if fits else None, self._number(given.get("value"))
        if counts is None or value is None:
            raise BadScore(
                f"the score '{name}' needs a 'value', and as 'statistics' sacreBLEU's {BLEU} "
                f"counts for BLEU or its {CHRF} for chrF."
            )
        printable = isinstance(signature, str) and signature.isprintable()
        if not printable or len(signature) > _LONGEST_SIGNATURE:
            raise BadScore(f"a 'signature' must be text of up to {_LONGEST_SIGNATURE} characters.")
        score.scores[name], score.counts[name] = value, counts
        if signature:
            score.signatures[name] = signature

    def _counts(self, values: list[Any]) -> tuple[float, ...] | None:
        numbers = [self._number(value) for value in values]
        counts = tuple(n for n in numbers if n is not None and 0 <= n <= _LARGEST_COUNT)
        return counts if len(counts) == len(values) else None

    def _number(self, value: Any) -> float | None:
        try:
            return self._numerals.read(value)
        except AmbiguousNumber as doubt:
            raise BadScore(str(doubt)) from None


def whole_number(value: Any) -> int | None:
    """Reads a repeat, a step or a choice."""
    with suppress(ValueError, TypeError, OverflowError):
        number = float(value)
        if number.is_integer() and 0 <= number < _MOST_REPEATS and type(value) is not bool:
            return int(number)
    return None


def shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value)
    return text if len(text) <= 40 else text[:40] + "..."


def bad_row(place: str, cause: str, param: str, code: str | None = None) -> BadRequest:
    return BadRequest(f"{place}: {cause} No score was stored.", param=param, code=code)


def summary_cell(row: Row) -> tuple[str, str] | None:
    """The column and the text that make a table's row one of totals or of units, if it is one."""
    cells = row.fields
    if "scores" in cells and row.delimiter is None:  # a program wrote it
        return None
    if not is_missing(cells.get("request_id")):
        names: Iterable[str] = ["request_id"]
    elif not is_missing(cells.get("task")):
        names = ["task", "model", "repeat"]
    else:
        names = cells
    for name in names:
        if is_total(cells.get(name)):
            return name, cells[name]
    given = (value for value in cells.values() if not is_missing(value))
    if are_units([first := next(given, "")]) and are_units([first, *given]):
        return "", str(first)
    return None


class ScoreRow:
    """One posted row, read field by field."""

    def __init__(self, row: Row, longest_label: int, values: ScoreValues) -> None:
        self._values = values
        self._place, self._fields, self._longest = row.place, row.fields, longest_label

    def score(self, time: float) -> Score | None:
        """The score's `run` is empty if the row names no run."""
        score = Score(run="", time=time, scores={})
        try:
            score.remove = self._removed()
            self._add_scores(score)
        except BadScore as fault:
            raise bad_row(self._place, str(fault), "scores") from None
        if not (score.scores or score.counts or self._needs_no_scores()):
            return None
        score.run = self._label("run") or ""
        score.subset, score.group = self._label("subset"), self._label("group")
        score.choice, score.step = self._choice(), self._number("step")
        if request_id := self._label("request_id"):
            score.request_id = request_id
            return score
        score.model, score.task = self._label("model"), self._label("task")
        score.repeat = self._number("repeat")
        if not (score.model and score.task):
            name = "task" if score.model else "model"
            cause = f"'{name}' is missing. Give model, task and repeat, or a request_id."
            raise bad_row(self._place, cause, name)
        return score

    def _needs_no_scores(self) -> bool:
        """Such a row removes scores, or puts a request into a subset after it was made."""
        fields = self._fields
        has_purpose = fields.get("remove") or all(map(fields.get, ("request_id", "subset")))
        return fields.get("scores") == {} and bool(has_purpose)

    def _removed(self) -> tuple[str, ...]:
        """In a flat row, `remove` is a column like any other."""
        names = self._fields.get("remove") if "scores" in self._fields else None
        if not names:
            return ()
        is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
        if not is_list or not set(names).isdisjoint(self._scores_object()):
            raise BadScore("'remove' must be a list of the names of other scores than the row's.")
        return tuple(dict.fromkeys(self._checked(n, "a score's name", "remove") for n in names))

    def _label(self, name: str) -> str | None:
        if (value := self._fields.get(name)) is None:
            return None
        if self._values.is_export and isinstance(value, str) and "kind" not in self._fields:
            value = value.removeprefix("'")  # which keeps a spreadsheet from converting the cell
        if type(value) is int or (type(value) is float and value.is_integer()):
            value = str(int(value))
        if not isinstance(value, str):
            raise bad_row(self._place, f"'{name}' must be text, not {shown(value)}.", name)
        return self._checked(value, f"'{name}'", name) if value.strip() else None

    def _checked(self, text: str, what: str, param: str) -> str:
        if len(text) > self._longest and param != "request_id":
            cause = f"{what} is longer than max_label_length ({self._longest} characters)."
            raise bad_row(self._place, cause, param)
        try:
            text.encode()
        except UnicodeEncodeError:
            raise bad_row(self._place, f"{what} holds half a Unicode character.", param) from None
        return text

    def _number(self, name: str) -> int | None:
        if (value := self._fields.get(name)) is None or value == "":
            return None
        if (number := whole_number(value)) is None:
            cause = f"'{name}' must be a whole number from 0, not {shown(value)}."
            raise bad_row(self._place, cause, name)
        return number

    def _choice(self) -> int | None:
        """In a table, a column of that name may hold text, such as the option that was chosen."""
        value = self._fields.get("choice")
        if "scores" not in self._fields and isinstance(value, str) and not _NUMERAL.match(value):
            return None
        if (choice := self._number("choice")) is not None and choice >= _MOST_CHOICES:
            raise bad_row(self._place, f"'choice' must be under {_MOST_CHOICES}.", "choice")
        return choice

    def _add_scores(self, score: Score) -> None:
        values, is_flat, names = self._values, "scores" not in self._fields, set()
        given = values.columns(self._place, self._fields) if is_flat else self._scores_object()
        for key, value in given.items():
            name = self._checked(key.strip(), "a score's name", "scores")
            if not name or name in names:
                raise BadScore("each score needs a name of its own.")
            names.add(name)
            if name in BUILT_IN_FIELDS:
                raise BadScore(
                    f"'{name}' is a built-in field. Give the score another name: 'my_{name}'."
                )
            if value is None or value == "":
                continue
            if is_flat:
                values.add_cell(score, name, value, self._place)
            elif not values.add(score, name, value):
                wanted = 'a finite number, true, false or a ratio such as {"errors": 1, "of": 29}'
                raise BadScore(f"the score '{name}' must be {wanted}, not {shown(value)}.")
        may_be_empty = values.is_export if is_flat else self._needs_no_scores()
        if not (score.scores or score.counts or may_be_empty):
            texts = [
                f"'{name}' is {shown(given[name])}" for name in values.ignored if name in given
            ]
            found = f" ({', '.join(texts[:5])})" if texts else ""
            raise BadScore(
                f'there are no scores{found}. Give some, as in "scores": {{"reward": 1}}.'
            )

    def _scores_object(self) -> dict[str, Any]:
        given = self._fields["scores"]
        if isinstance(given, str):  # a CSV cell
            with suppress(ValueError, RecursionError):
                given = json.loads(given)
        if not isinstance(given, dict):
            example = '{"reward": 1}'
            raise BadScore(f"'scores' must be an object such as {example}, not {shown(given)}.")
        return given
