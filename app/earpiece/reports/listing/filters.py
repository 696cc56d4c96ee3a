"""The filters of /samples."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from earpiece.errors import BadRequest, did_you_mean
from earpiece.reports.columns.arrays import NameIndex
from earpiece.reports.columns.entries import NO_ROW
from earpiece.reports.columns.fields import CORPUS
from earpiece.reports.columns.samples import Samples
from earpiece.reports.listing.queries import SampleFilter
from earpiece.reports.listing.rows import FATES, ListRows
from earpiece.reports.warnings import joined_without_intent
from earpiece.stats.arrays import Ints, Mask

_ANSWER_FLAGS = ("loop", "empty_chunk")  # known even in a run that has none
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
    "joined_blindly": lambda rows: rows.where_sample(joined_without_intent),
    "incomplete": lambda rows: rows.where_sample(_incomplete),
    "shared_label": lambda rows: rows.where_sample(lambda samples: samples.shares_label),
    "reworded": lambda rows: rows.where_sample(lambda samples: samples.reworded),
    "uncounted": lambda rows: rows.where(lambda p: p.unscored),
    **{fate: _fate(fate) for fate in FATES},
    "unanswered": _fate("failed", "unsent"),
    "replaced": lambda rows: rows.unused,
    "unjoined": lambda rows: rows.unused,
}


def matching(wanted: SampleFilter, rows: ListRows) -> Mask:
    chosen = np.ones(len(rows), bool)
    for passes in _conditions(wanted, rows):
        chosen &= passes
    return chosen


def _conditions(wanted: SampleFilter, rows: ListRows) -> Iterator[Mask]:
    columns = rows.run.columns
    if wanted.model:
        yield np.logical_or.reduce([rows.of_model(name) for name in wanted.model])
    if wanted.task:
        yield _named(rows.task, columns.tasks, wanted.task)
    if wanted.subset:
        yield _named(rows.subset, columns.subsets, wanted.subset)
    if wanted.step:
        yield np.isin(rows.step, wanted.step)
    if wanted.repeat:
        yield np.isin(rows.repeat, wanted.repeat)
    if wanted.outcome:
        yield rows.where(lambda p: p.outcome in wanted.outcome)
    if wanted.error:
        yield rows.where(lambda p: {p.cause, p.error, str(p.status)} & set(wanted.error))
    if wanted.change:
        yield rows.where(lambda p: any(_is_among(change, wanted.change) for change in p.changes))
    if wanted.fallback_from:
        yield rows.where(lambda p: p.fallback_from in wanted.fallback_from)
    if wanted.flag:
        yield np.logical_or.reduce([_flagged(rows, flag, wanted.field) for flag in wanted.flag])
    yield from (_meets(rows, condition) for condition in wanted.where)


def _is_among(change: str, wanted: Sequence[str]) -> bool:
    kind = change.partition(":")[0]
    return not {change, kind, f"{kind}:"}.isdisjoint(wanted)


def _flagged(rows: ListRows, flag: str, field: str) -> Mask:
    if flag in FLAGS:
        return FLAGS[flag](rows)
    if flag == "unscored":
        if not field:
            raise BadRequest("flag=unscored needs the score's name in field.", param="field")
        return _unscored(rows, field)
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
