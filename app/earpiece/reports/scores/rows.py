"""From one posted row to a `Score`, or to a message that names the row and what is wrong."""

import json
from contextlib import suppress
from typing import Any

from earpiece.errors import BadRequest
from earpiece.records import Score
from earpiece.reports.columns.fields import BUILT_IN_FIELDS
from earpiece.reports.scores.values import BadScore, ScoreValues, shown
from earpiece.tables.rows import Row

_MOST_REPEATS = 2**31


def bad_row(place: str, cause: str, param: str, code: str | None = None) -> BadRequest:
    return BadRequest(f"{place}: {cause} No score was stored.", param=param, code=code)


class ScoreRow:
    """One posted row, read field by field."""

    def __init__(self, row: Row, longest_label: int, values: ScoreValues) -> None:
        self._values = values
        self._place, self._fields, self._longest = row.place, row.fields, longest_label

    def score(self, time: float) -> Score | None:
        """The score's `run` is empty if the row names no run."""
        score = Score(run="", time=time, scores={})
        try:
            self._add_scores(score)
        except BadScore as fault:
            raise bad_row(self._place, str(fault), "scores") from None
        if not (score.scores or score.counts):
            return None
        score.run = self._label("run") or ""
        score.subset, score.group = self._label("subset"), self._label("group")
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

    def _repeat(self) -> int | None:
        value = self._fields.get("repeat")
        if value is None or value == "":
            return None
        with suppress(ValueError, TypeError, OverflowError):
            number = float(value)
            if number.is_integer() and 0 <= number < _MOST_REPEATS and type(value) is not bool:
                return int(number)
        cause = f"'repeat' must be a whole number from 0, not {shown(value)}."
        raise bad_row(self._place, cause, "repeat")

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
        if not (score.scores or score.counts or (is_flat and values.is_export)):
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
