"""From one posted row to a `Score`, or to a message that names the row and what is wrong."""

import json
from contextlib import suppress
from typing import Any

from earpiece.errors import BadRequest
from earpiece.records import Score
from earpiece.reports.columns.fields import BUILT_IN_FIELDS
from earpiece.tables.numerals import AmbiguousNumber, Numerals
from earpiece.tables.rows import Row

_LABELS = ("run", "model", "task", "repeat", "request_id")
_MOST_REPEATS = 2**31


def bad_row(place: str, cause: str, param: str, code: str | None = None) -> BadRequest:
    return BadRequest(f"{place}: {cause} No score was stored.", param=param, code=code)


class ScoreRow:
    """One posted row, read field by field."""

    def __init__(self, row: Row, longest_label: int, numerals: Numerals) -> None:
        self._numerals = numerals
        self._place, self._fields, self._longest = row.place, row.fields, longest_label

    def score(self, time: float) -> Score:
        """The score's `run` is empty if the row names no run."""
        score = Score(run=self._label("run") or "", time=time, scores=self._scores())
        if request_id := self._label("request_id"):
            score.request_id = request_id
            return score
        score.model, score.task = self._label("model"), self._label("task")
        score.repeat = self._repeat()
        if not (score.model and score.task):
            name = "task" if score.model else "model"
            cause = f"'{name}' is missing. Give model, task and repeat, or a request_id."
            raise bad_row(self._place, cause, name)
        return score

    def _label(self, name: str) -> str | None:
        value = self._fields.get(name)
        if type(value) is int or (type(value) is float and value.is_integer()):
            value = str(int(value))
        if value is not None and not isinstance(value, str):
            raise bad_row(self._place, f"'{name}' must be text, not {_shown(value)}.", name)
        return self._checked(value, f"'{name}'", name) if value and value.strip() else None

    def _checked(self, text: str, what: str, param: str) -> str:
        if len(text) > self._longest and param != "request_id":
            cause = f"{what} is longer than max_label_length ({self._longest} characters)."
            raise bad_row(self._place, cause, param)
        try:
            text.encode()
        except UnicodeEncodeError:
            raise bad_row(self._place, f"{what} holds half a Unicode character.", param) from None
        return text

    def _repeat(self) -> int | None:
        value = self._fields.get("repeat")
        if value is None or value == "":
            return None
        with suppress(ValueError, TypeError, OverflowError):
            number = float(value)
            if number.is_integer() and 0 <= number < _MOST_REPEATS and type(value) is not bool:
                return int(number)
        cause = f"'repeat' must be a whole number from 0, not {_shown(value)}."
        raise bad_row(self._place, cause, "repeat")

    def _scores(self) -> dict[str, float]:
        scores: dict[str, float] = {}
        for key, value in self._named_values().items():
            name = self._checked(key.strip(), "a score's name", "scores")
            if not name or name in scores:
                raise bad_row(self._place, "each score needs a name of its own.", "scores")
            if name in BUILT_IN_FIELDS:
                cause = f"'{name}' is a built-in field. Give the score another name: 'my_{name}'."
                raise bad_row(self._place, cause, "scores")
            if value is not None and value != "":
                scores[name] = self._number(name, value)
        if not scores:
            cause = 'there are no scores. Give some, as in "scores": {"reward": 1}.'
            raise bad_row(self._place, cause, "scores")
        return scores

    def _named_values(self) -> dict[str, Any]:
        """The row's `scores` object or, if it has none, every column that is not a label."""
        if "scores" not in self._fields:
            columns = self._fields.items()
            return {k.removeprefix("scores."): v for k, v in columns if k not in _LABELS}
        given = self._fields["scores"]
        if isinstance(given, str):  # a CSV cell
            with suppress(ValueError, RecursionError):
                given = json.loads(given)
        if not isinstance(given, dict):
            cause = f"'scores' must be an object such as {{\"reward\": 1}}, not {_shown(given)}."
            raise bad_row(self._place, cause, "scores")
        return given

    def _number(self, name: str, value: Any) -> float:
        try:
            if (number := self._numerals.read(value)) is not None:
                return number
        except AmbiguousNumber as doubt:
            raise bad_row(self._place, str(doubt), "scores") from None
        cause = f"the score '{name}' must be a finite number, true or false, not {_shown(value)}."
        if "scores" not in self._fields:
            cause += " Each column but the labels is taken as a score; remove those that are not."
        raise bad_row(self._place, cause, "scores")


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value)
    return text if len(text) <= 40 else text[:40] + "..."
