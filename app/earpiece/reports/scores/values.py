"""Reads the values of a batch's scores, and finds the columns that are not scores."""

import json
from contextlib import suppress
from typing import Any

from earpiece.records import Record, Score
from earpiece.reports.columns.fields import MEASURES
from earpiece.stats.corpus import BLEU, CHRF
from earpiece.tables.numerals import AmbiguousNumber, Numerals

LABELS = ("run", "model", "task", "repeat", "request_id", "subset", "group")
_EXPORTED = frozenset(Record.__struct_fields__) - set(LABELS)
_MOST_REPEATS = 2**31
_LARGEST_COUNT = 1e15
_LONGEST_SIGNATURE = 256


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
    """Reads a repeat or a choice."""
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
