"""A figure over tasks with its 95% interval: for one model, a difference, or an average.

The independent unit is a task, or all the tasks of one group. docs/statistics.md gives the methods.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from earpiece.stats.arrays import Floats, Ints, Mask, extremes, ranks
from earpiece.stats.corpus import RATIO, corpus_figure, linearised, part_residuals
from earpiece.stats.distributions import (
    TAIL,
    Z,
    beta_low,
    critical_value,
    critical_values,
    gamma_point,
    p_value,
    sign_test,
)

NO_GROUP = -1
_MOST_LOG_REACH = 2.5  # with two or three units, the logarithm's interval would run to millions
_LARGEST_SE = 1e300  # beyond it, the ends of an interval would overflow
_ROUNDING = 1e-9  # values that differ by less than this share of their size are equal


@dataclass(frozen=True)
class Tally:
    """What a figure is made from: a row for each count, and a column for each task."""

    counts: Floats
    has: Mask  # the tasks that count
    low: float  # the least and the most that the figure can be
    high: float
    repeats: float  # samples for each task, on average
    is_mean: bool = False
    is_pass_fail: bool = False  # each sample is at `low` or at `high`

    def at(self, tasks: Ints) -> "Tally":
        """The given tasks, in that order."""
        return replace(self, counts=self.counts[:, tasks], has=self.has[tasks])

    def only(self, chosen: Mask) -> "Tally":
        return replace(self, has=self.has & chosen)


@dataclass(frozen=True)
class Estimate:
    """A figure and its interval. What is undefined is NaN: an interval needs two units."""

    value: float
    tasks: int
    groups: Ints  # each unit's group, or NO_GROUP
    residuals: Floats  # how far each unit pulls the figure
    se: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan  # for a difference. Below 0.05 just if the interval excludes 0.

    @property
    def units(self) -> int:
        return len(self.groups)

    def interval(self) -> dict[str, float]:
        """The keys of the reports, or none of them."""
        found = {"se": self.se, "ci_low_95": self.low, "ci_high_95": self.high}
        return found if all(map(math.isfinite, found.values())) else {}


def mean_tally(means: Floats, values: Floats, high: float | None = None) -> Tally:
    """For a mean over tasks. The samples' `values` show its range, unless `high` is given."""
    least, most = np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0)
    samples, has = int(np.count_nonzero(~np.isnan(values))), ~np.isnan(means)
    has_only_ends = high != math.inf and not ((least < values) & (values < most)).any()
    low, top, is_pass_fail = value_range(least, most, has_only_ends, high)
    return Tally(
        np.stack(np.broadcast_arrays(means, 1.0)),
        has,
        float(low),
        float(top),
        repeats=samples / max(int(has.sum()), 1),
        is_mean=True,
        is_pass_fail=bool(is_pass_fail),
    )


def value_range(
    least: Any, most: Any, has_only_ends: Any, high: float | None
) -> tuple[Floats, Floats, Mask]:
    """A `Tally`'s `low`, `high` and `is_pass_fail`, for one score or for arrays of them."""
    is_percent = (least == 0) & (most == 100) & has_only_ends
    shown = np.where((least >= -1) & (most <= 1), 1, np.where(is_percent, 100, np.inf))
    top = shown if high is None else np.full_like(shown, high)
    low = np.where(least >= 0, 0, -top)
    at_bounds = ((least == 0) | (least == low)) & ((most == 0) | (most == top))
    return low, top, np.isfinite(top) & has_only_ends & at_bounds


def corpus_tally(by_task: Floats, has: Mask, samples: int) -> Tally:
    """For an error rate, another ratio, BLEU or chrF, from each task's summed counts."""
    low = -math.inf if (by_task[0] < 0).any() else 0
    high = math.inf if len(by_task) == RATIO else 100
    return Tally(by_task, has, low, high, repeats=samples / max(int(has.sum()), 1))


def estimate(tally: Tally, groups: Ints | None = None) -> Estimate:
    """The figure over the tally's tasks. `groups` gives each task's."""
    found, shares = _figure(tally, groups)
    if not found.se < _LARGEST_SE:
        return found
    spread, is_ratio = _Spread(found, shares), len(tally.counts) == RATIO and not tally.is_mean
    numbers = [found.value, found.tasks, found.units, spread.se, spread.largest, spread.t]
    numbers += [tally.low, tally.high, tally.repeats, _one_error(tally) if is_ratio else 0]
    alone = Spreads._make([*np.array(numbers, float)[:, None], np.array([tally.is_pass_fail])])
    low, high = interval_ends(alone)[:, 0].tolist()
    return replace(found, low=low, high=high)


def estimate_parts(
    counts: Floats, part: Ints, groups: Ints | None, known: dict[str, Any], is_mean: bool
) -> dict[str, Floats]:
    """As `estimate` for each of many parts, such as steps, with no loop over them.

    `counts`, `part` and `groups` are by task. `known` has each part's `low`, `high`, `samples` and
    `is_pass_fail`. Returns each part's `count` of tasks, `value` and interval, or NaN.
    """
    size = len(known["samples"])
    tasks, sums, of_task = np.bincount(part, minlength=size), counts.astype(float), part
    if groups is not None:
        width = int(groups.max(initial=0)) + 1
        own = np.where(groups == NO_GROUP, NO_GROUP, part.astype(np.int64) * width + groups)
        _, sums = _by_unit(np.vstack([sums, part, np.ones(len(part))]), own)
        sums, part = sums[:-2], (sums[-2] / sums[-1]).round().astype(np.intp)

    def total(by_unit: Floats) -> Floats:
        return np.bincount(part, by_unit, size).astype(float)

    units, totals = np.bincount(part, minlength=size), np.array([total(row) for row in sums])
    with np.errstate(all="ignore"):
        value = np.where(tasks > 0, corpus_figure(totals), np.nan)
        residuals = part_residuals(sums, part, totals)
        if is_mean:
            least, most = extremes(counts[0], of_task, size)
            value = value.clip(least, most)
        se = np.sqrt(total(residuals**2) * units / (units - 1))
        se[se < abs(value) * _ROUNDING / np.sqrt(units)] = 0
        se[(units < 2) | ~np.isfinite(value) | ~(se < _LARGEST_SE)] = np.nan
        length = totals[1].take(part)
        shares = np.where(length != 0, sums[1] / length, 1 / units.take(part))
        left_out = _left_out(residuals, shares)
        df = np.where(se >= 0, (1 / total(shares**2) - 1).round(1).clip(min=1), 1)
        repeats, is_ratio = known["samples"] / tasks, len(counts) == RATIO and not is_mean
        spreads = Spreads(
            value,
            tasks.astype(float),
            units.astype(float),
            se=np.where(se > 0, np.sqrt(total(left_out**2) * (1 - 1 / units)), 0),
            largest=np.where(se > 0, extremes(abs(residuals), part, size)[1], 0),
            t=critical_values(df),
            low=known["low"],
            high=known["high"],
            repeats=repeats,
            one_error=repeats / totals[1].clip(min=1) if is_ratio else np.zeros(size),
            is_pass_fail=known["is_pass_fail"],
        )
    ends = np.full((2, size), np.nan)
    ends[:, se >= 0] = interval_ends(spreads.only(se >= 0))
    count = np.where(np.isnan(value), np.nan, tasks)
    return {"count": count, "value": value, "se": se, "ci_low_95": ends[0], "ci_high_95": ends[1]}


def difference(a: Tally, b: Tally, groups: Ints | None = None) -> Estimate:
    """A minus B, paired on the tasks that both have. Their columns stand for the same tasks."""
    a, b = a.only(b.has), b.only(a.has)
    (ours, shares), (theirs, _) = _figure(a, groups), _figure(b, groups)
    size = abs(ours.value) + abs(theirs.value)
    gap = 0.0 if abs(gap := ours.value - theirs.value) < size * _ROUNDING**1.5 else gap
    with np.errstate(all="ignore"):
        found = _with_se(
            replace(ours, value=gap, residuals=ours.residuals - theirs.residuals), size
        )
    if not found.se < _LARGEST_SE:
        return found
    spread = _Spread(found, shares)
    # Two more units, one on each side, stand for those that the run happened not to draw.
    unseen = spread.largest or abs(gap) / found.units or _one_step(a, ours)
    padded = math.hypot(found.se, math.sqrt(2) * unseen)
    reach = max(spread.t * spread.se, Z * padded)
    p = max(
        p_value(gap / padded),
        p_value(gap / spread.se, spread.df) if spread.se else 0,
        _exact_p(found.residuals + gap * shares),
    )
    widest = max(a.high, b.high) - min(a.low, b.low)
    low, high = max(gap - reach, -widest), min(gap + reach, widest)
    if p >= 2 * TAIL:
        low, high = min(low, 0), max(high, 0)
    return replace(found, low=low, high=high, p_value=p)


def average(parts: Sequence[Estimate]) -> Estimate:
    """The plain mean of several figures or differences, whose groups are numbered alike."""
    count = len(parts)
    value = math.fsum(part.value / count for part in parts)
    apart = np.concatenate([part.residuals for part in parts]) / count
    groups, (residuals,) = _by_unit(apart[None], np.concatenate([part.groups for part in parts]))
    # A speaker who is in several parts moves them together.
    widening = max(_norm(residuals) / (_norm(apart) or 1), 1) / count
    se = widening * math.hypot(*(part.se for part in parts))
    down = widening * math.hypot(*(part.value - part.low for part in parts))
    up = widening * math.hypot(*(part.high - part.value for part in parts))
    towards_0 = down if value > 0 else up
    p = parts[0].p_value if count == 1 else p_value(Z * value / towards_0) if towards_0 else 1
    tasks = sum(part.tasks for part in parts)
    return Estimate(value, tasks, groups, residuals, se, value - down, value + up, p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrects p-values that are read together. NaN is no test, and stays."""
    tests = sorted((p, place) for place, p in enumerate(p_values) if not math.isnan(p))
    corrected, highest = list(p_values), 0.0
    for rank, (p, place) in enumerate(tests):
        corrected[place] = highest = min(max(highest, (len(tests) - rank) * p), 1)
    return corrected


class _Spread:
    """The jackknife's view of the residuals, which allows for units of unequal size."""

    def __init__(self, found: Estimate, shares: Floats) -> None:
        left_out = _left_out(found.residuals, shares)
        self.se = _norm(left_out) * math.sqrt(1 - 1 / found.units) if found.se else 0
        self.largest = float(max(found.residuals.max(), -found.residuals.min())) if found.se else 0
        self.df = max(round(1 / float(shares @ shares) - 1, 1), 1)
        self.t = critical_value(self.df)


def _left_out(residuals: Floats, shares: Floats) -> Floats:
    """How far the figure moves without each unit."""
    rest: Floats = (1 - shares).astype(np.result_type(residuals, shares), copy=False)
    rest[~(shares < 1)] = 1
    with np.errstate(all="ignore"):
        return np.divide(residuals, rest, out=rest)


def _figure(tally: Tally, groups: Ints | None) -> tuple[Estimate, Floats]:
    """The figure with its standard error, and each unit's share of the tasks or of the length."""
    counts, tasks = tally.counts, int(np.count_nonzero(tally.has))
    if tasks < len(tally.has):
        counts, groups = counts[:, tally.has], None if groups is None else groups[tally.has]
    groups, sums = _by_unit(counts, groups)
    value, residuals = linearised(sums) if tasks else (math.nan, np.zeros(0))
    with np.errstate(all="ignore"):
        length = sums[1].sum()
        shares = sums[1] / length if length or sums[1].any() else np.ones(len(groups)) / len(groups)
    if tally.is_mean and tasks:  # so that the mean of equal values is that value
        value = float(np.clip(value, counts[0].min(), counts[0].max()))
    found = _with_se(Estimate(value, tasks, groups, residuals), abs(value))
    return found, shares.astype(float, copy=False)


def _by_unit(by_task: Floats, groups: Ints | None) -> tuple[Ints, Floats]:
    """Each unit's group and summed columns. A task with no group is a unit of its own."""
    if groups is None:
        return np.full(by_task.shape[1], NO_GROUP, np.int8), by_task
    alone = (last := groups.max(initial=0)) + 1 + np.arange(len(groups))
    distinct, unit = ranks(np.where(groups == NO_GROUP, alone, groups))
    with np.errstate(over="ignore"):
        sums = [np.bincount(unit, row.astype(float), len(distinct)) for row in by_task]
    return np.where(distinct > last, NO_GROUP, distinct), np.array(sums, float)


def _with_se(found: Estimate, size: float) -> Estimate:
    if found.units < 2 or not math.isfinite(found.value):
        return replace(found, se=math.nan)
    se = _norm(found.residuals) * math.sqrt(found.units / (found.units - 1))
    return replace(found, se=0.0 if se < size * _ROUNDING / math.sqrt(found.units) else se)


def _norm(values: Floats) -> float:
    with np.errstate(all="ignore"):
        return float(np.sqrt(values @ values))


class Spreads(NamedTuple):
    """What the intervals of several figures are made from, as in `Tally` and `_Spread`."""

    value: Floats
    tasks: Floats
    units: Floats
    se: Floats
    largest: Floats
    t: Floats
    low: Floats
    high: Floats
    repeats: Floats
    one_error: Floats  # 0 unless the figure is a corpus ratio
    is_pass_fail: Mask

    def only(self, chosen: Mask) -> "Spreads":
        return self if chosen.all() else Spreads._make(part[chosen] for part in self)


def interval_ends(of: Spreads) -> Floats:
    """A row of lower ends and one of upper ends. Each figure takes the first method that fits."""
    ends, left = np.empty((2, len(of.value))), np.ones(len(of.value), bool)
    for fits, method in (
        (of.is_pass_fail | ((of.se > 0) & np.isfinite(of.high)), _beta_interval),
        ((of.low == 0) & ((of.one_error > 0) | (of.se > 0)), _gamma_interval),
        (of.se == 0, _unseen_interval),
        (left, _t_interval),
    ):
        if (chosen := fits & left).any():
            with np.errstate(all="ignore"):
                ends[:, chosen] = method(of.only(chosen))
            left &= ~chosen
    return np.array([np.minimum(ends[0], of.value), np.maximum(ends[1], of.value)])


def _beta_interval(of: Spreads) -> tuple[Floats, Floats]:
    """Clopper and Pearson's interval on the effective number of samples (Korn and Graubard)."""
    width, samples = of.high - of.low, of.tasks * of.repeats
    share = ((of.value - of.low) / width).clip(0, 1)
    size = np.where(of.se > 0, share * (1 - share) * (width / of.se) ** 2, 0).clip(min=of.units)
    size = np.where(of.is_pass_fail, size, size * (Z / of.t) ** 2)
    mixed = of.is_pass_fail & (of.se > 0)
    t_of_samples = critical_values(samples[mixed].round() - 1)
    size[mixed] = np.minimum(size, samples)[mixed] * (t_of_samples / of.t[mixed]) ** 2
    hits, misses = share * size, (1 - share) * size
    low, high = beta_low(hits, misses + 1), 1 - beta_low(misses, hits + 1)
    # A few misses must not give a better bound than none at all.
    flawless = np.where(of.is_pass_fail, TAIL ** (1 / of.tasks), 1)
    low, high = np.minimum(low, flawless), np.maximum(high, 1 - flawless)
    return of.low + width * low, of.low + width * high


def _gamma_interval(of: Spreads) -> tuple[Floats, Floats]:
    """Fay and Feuer's interval, whose upper end allows for one more unit as bad as the worst."""
    value = of.value
    by_chance = np.sqrt(value * (1 - value).clip(min=0) * of.one_error)
    sd, unseen = np.maximum(of.se, by_chance) * of.t / Z, np.maximum(of.largest, of.one_error)
    high = gamma_point(1 - TAIL, value + unseen, np.hypot(sd, unseen))
    # The t interval of the figure's logarithm, which is higher if errors are rare.
    of_logarithm = value * np.exp(np.fmin(Z * sd / value, _MOST_LOG_REACH))
    return gamma_point(TAIL, value, sd), np.maximum(high, of_logarithm)


def _unseen_interval(of: Spreads) -> tuple[Floats, Floats]:
    """For units that all agree: allows for the share of others that so many can miss."""
    others, value = 1 - TAIL ** (1 / of.units), of.value
    size = np.where(value == 0, 1, abs(value))
    down, up = (np.where(gap < np.inf, gap, size) for gap in (value - of.low, of.high - value))
    return value - others * down, value + others * up


def _t_interval(of: Spreads) -> tuple[Floats, Floats]:
    return of.value - of.t * of.se, of.value + of.t * of.se


def _one_error(tally: Tally) -> float:
    """How far a ratio moves if one task gains an error in each repeat."""
    return tally.repeats / max(float(tally.counts[1].sum(where=tally.has)), 1)


def _one_step(tally: Tally, found: Estimate) -> float:
    """How far one unit could move a figure, where the units themselves do not show it."""
    if len(tally.counts) == RATIO and not tally.is_mean:
        return _one_error(tally)
    width = tally.high - tally.low
    return (width if width < math.inf else abs(found.value) or 1) / found.units


def _exact_p(gaps: Floats) -> float:
    """McNemar's exact test, if the units that differ all do so by the same amount. Otherwise 0."""
    sizes = np.abs(gaps)
    differ = sizes > sizes.max() * _ROUNDING
    if (sizes[differ] < sizes.max() * (1 - _ROUNDING)).any():
        return 0
    wins = int(np.count_nonzero(gaps[differ] > 0))
    return sign_test(wins, int(np.count_nonzero(differ)) - wins)
