"""The filters of /samples."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from earpiece.errors import BadRequest, did_you_mean
from earpiece.reports.columns.arrays import NameIndex
from earpiece.reports.columns.entries import NO_ROW
from earpiece.reports.columns.fields import CORPUS
from earpiece.reports.columns.samples import Samples
from earpiece.reports.listing.rows import FATES, ListRows
from earpiece.reports.warnings import joined_blindly
from earpiece.stats.arrays import Ints, Mask

_ANSWER_FLAGS = ("loop",)  # known even in a run that has none
_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
}
_SIGN = re.compile("(>=|<=|>|<|=)(?=[^<>=]*$)")  # the last one: a field's name may hold another


def _fate(*fates: str) -> Callable[[ListRows], Mask]:
    return lambda rows: np.isin(rows.fate, [FATES.index(fate) for fate in fates])


def _incomplete(samples: Samples) -> Mask:
    return (samples.task_sizes < len(samples.repeat_labels)).take(samples.task)


def _unscored(rows: ListRows, field: str) -> Mask:
    """A sample with an empty reference has no rate, but its errors count in the corpus figure."""
    name = field.removeprefix(CORPUS)

    def in_corpus(samples: Samples) -> Mask:
        if name == field or name not in samples.corpus_fields:
            return np.zeros(len(samples), bool)
        has_counts: Mask = ~np.isnan(samples.counts(name)[0])
        return has_counts

    return rows.counted & np.isnan(rows.values(field, "field")) & ~rows.where_sample(in_corpus)


# What a count or a warning of /stats is about, by the name that `flag` has for it.
FLAGS: dict[str, Callable[[ListRows], Mask]] = {
    "with_audio": lambda rows: rows.where(lambda p: p.with_audio),
    "chunked": lambda rows: rows.where(lambda p: p.chunked),
    "length_cut": lambda rows: rows.where(lambda p: p.length_cut),
    "empty": lambda rows: rows.where(lambda p: p.empty_reply),
    "stopped": lambda rows: rows.where(lambda p: p.stopped),
    "batched": lambda rows: rows.where(lambda p: p.prompts),
    "captured": lambda rows: rows.where(lambda p: p.captured),
    "no_model": lambda rows: rows.where(lambda p: p.model is None),
    "no_request": lambda rows: (rows.request == NO_ROW) & _fate("answered")(rows),
    "joined_blindly": lambda rows: rows.where_sample(joined_blindly),
    "incomplete": lambda rows: rows.where_sample(_incomplete),
    "shared_label": lambda rows: rows.where_sample(lambda samples: samples.shares_label),
    "reworded": lambda rows: rows.where_sample(lambda samples: samples.reworded),
    "uncounted": lambda rows: rows.where(lambda p: p.unscored),
    **{fate: _fate(fate) for fate in FATES},
    "unanswered": _fate("failed", "unsent"),
    "replaced": lambda rows: rows.unused,
    "unjoined": lambda rows: rows.unused,
}


@dataclass
class SampleFilter:
    """Which rows to list. A row must have one of each filter's values, and meet every `where`."""

    model: Sequence[str] = ()
    task: Sequence[str] = ()
    subset: Sequence[str] = ()
    repeat: Sequence[int] = ()
    outcome: Sequence[str] = ()
    error: Sequence[str] = ()
    change: Sequence[str] = ()
    fallback_from: Sequence[str] = ()
    flag: Sequence[str] = ()
    field: str = ""  # the one that `flag=unscored` is about
    where: Sequence[str] = ()

    def mask(self, rows: ListRows) -> Mask:
        chosen = np.ones(len(rows), bool)
        for passes in (*self._by_label(rows), *self._by_record(rows)):
            chosen &= passes
        return chosen

    def _by_label(self, rows: ListRows) -> Iterator[Mask]:
        columns = rows.run.columns
        if self.model:
            yield np.logical_or.reduce([rows.of_model(name) for name in self.model])
        if self.task:
            yield _named(rows.task, columns.tasks, self.task)
        if self.subset:
            yield _named(rows.subset, columns.subsets, self.subset)
        if self.repeat:
            yield np.isin(rows.repeat, self.repeat)

    def _by_record(self, rows: ListRows) -> Iterator[Mask]:
        if self.outcome:
            yield rows.where(lambda p: p.outcome in self.outcome)
        if self.error:
            yield rows.where(lambda p: {p.cause, p.error, str(p.status)} & set(self.error))
        if self.change:
            yield rows.where(lambda p: any(map(self._is_wanted_change, p.changes)))
        if self.fallback_from:
            yield rows.where(lambda p: p.fallback_from in self.fallback_from)
        if self.flag:
            yield np.logical_or.reduce([self._flagged(rows, flag) for flag in self.flag])
        yield from (_meets(rows, condition) for condition in self.where)

    def _is_wanted_change(self, change: str) -> bool:
        kind = change.partition(":")[0]
        return any(wanted in (change, kind, f"{kind}:") for wanted in self.change)

    def _flagged(self, rows: ListRows, flag: str) -> Mask:
        if flag in FLAGS:
            return FLAGS[flag](rows)
        if flag == "unscored":
            if not self.field:
                raise BadRequest("flag=unscored needs the score's name in field.", param="field")
            return _unscored(rows, self.field)
        profiles = rows.run.columns.requests.profiles
        known = {*_ANSWER_FLAGS, *(name for profile in profiles for name in profile.flags)}
        if flag not in known:
            hint = did_you_mean(flag, [*known, *FLAGS, "unscored"])
            raise BadRequest(f"There is no flag {flag!r}.{hint}", param="flag")
        return rows.where(lambda p: flag in p.flags)


def _named(numbers: Ints, index: NameIndex, names: Sequence[str]) -> Mask:
    return np.isin(numbers, [number for number in map(index.number_of, names) if number >= 0])


def _meets(rows: ListRows, condition: str) -> Mask:
    try:
        field, sign, limit = _SIGN.split(condition)
        passes: Mask = _COMPARISONS[sign](rows.values(field.strip(), "where"), float(limit))
    except ValueError:
        example = "a field, one of >= > <= < =, and a number, such as wer>0.5"
        raise BadRequest(f"where must be {example}. It is {condition!r}.", param="where") from None
    return passes
