"""A figure over tasks with its 95% interval: for one model, a difference, or an average.

The independent unit is a task, or all the tasks of one group. docs/statistics.md gives the methods.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from earpiece.stats.arrays import Floats, Ints, Mask, ranks
from earpiece.stats.corpus import RATIO, linearised
from earpiece.stats.distributions import (
    TAIL,
    Z,
    beta_low,
    critical_value,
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
    at_ends = np.count_nonzero((values == least) | (values == most))
    if high is None:
        is_percent = least == 0 and most == 100 and at_ends == samples
        high = 1 if least >= -1 and most <= 1 else 100 if is_percent else math.inf
    low = 0 if least >= 0 else -high
    return Tally(
        np.array([means, np.ones(len(means))]),
        has,
        low,
        high,
        repeats=samples / max(int(has.sum()), 1),
        is_mean=True,
        is_pass_fail=bool(
            high < math.inf and at_ends == samples and {least, most} <= {0, low, high}
        ),
    )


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
    value, spread = found.value, _Spread(found, shares)
    if tally.is_pass_fail or (spread.se and math.isfinite(tally.high)):
        low, high = _beta_interval(tally, found, spread)
    elif tally.low == 0 and len(tally.counts) == RATIO and not tally.is_mean:
        low, high = _gamma_interval(value, spread, _one_error(tally))
    elif not spread.se:
        low, high = _unseen_interval(tally, found)
    elif tally.low == 0:
        low, high = _gamma_interval(value, spread, 0)
    else:
        low, high = value - spread.t * spread.se, value + spread.t * spread.se
    return replace(found, low=min(low, value), high=max(high, value))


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
        with np.errstate(all="ignore"):
            left_out = np.where(shares < 1, found.residuals / (1 - shares), found.residuals)
        self.se = _norm(left_out) * math.sqrt(1 - 1 / found.units) if found.se else 0
        self.largest = float(np.abs(found.residuals).max()) if found.se else 0
        self.df = max(round(1 / float(shares @ shares) - 1, 1), 1)
        self.t = critical_value(self.df)


def _figure(tally: Tally, groups: Ints | None) -> tuple[Estimate, Floats]:
    """The figure with its standard error, and each unit's share of the tasks or of the length."""
    counts, tasks = tally.counts, int(np.count_nonzero(tally.has))
    if tasks < len(tally.has):
        counts, groups = counts[:, tally.has], None if groups is None else groups[tally.has]
    groups, sums = _by_unit(counts, groups)
    value, residuals = linearised(sums) if tasks else (math.nan, np.zeros(0))
    with np.errstate(all="ignore"):
        shares = sums[1] / sums[1].sum() if sums[1].any() else np.ones(len(groups)) / len(groups)
    if tally.is_mean and tasks:  # so that the mean of equal values is that value
        value = float(np.clip(value, counts[0].min(), counts[0].max()))
    return _with_se(Estimate(value, tasks, groups, residuals), abs(value)), shares.astype(float)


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


def _beta_interval(tally: Tally, found: Estimate, spread: _Spread) -> tuple[float, float]:
    """Clopper and Pearson's interval on the effective number of samples (Korn and Graubard)."""
    width = tally.high - tally.low
    share = min(max((found.value - tally.low) / width, 0), 1)
    size = max(share * (1 - share) * (width / (spread.se or math.inf)) ** 2, found.units)
    if not tally.is_pass_fail:
        size *= (Z / spread.t) ** 2
    elif spread.se:
        samples = found.tasks * tally.repeats
        size = min(size, samples) * (critical_value(round(samples) - 1) / spread.t) ** 2
    hits, misses = share * size, (1 - share) * size
    low, high = beta_low(hits, misses + 1), 1 - beta_low(misses, hits + 1)
    if tally.is_pass_fail:  # a few misses must not give a better bound than none at all
        low, high = min(low, beta_low(found.tasks, 1)), max(high, 1 - beta_low(found.tasks, 1))
    return tally.low + width * low, tally.low + width * high


def _gamma_interval(value: float, spread: _Spread, one_error: float) -> tuple[float, float]:
    """Fay and Feuer's interval, whose upper end allows for one more unit as bad as the worst."""
    by_chance = math.sqrt(value * max(1 - value, 0) * one_error) if one_error else 0
    sd, unseen = max(spread.se, by_chance) * spread.t / Z, max(spread.largest, one_error)
    high = gamma_point(1 - TAIL, value + unseen, math.hypot(sd, unseen))
    if value:  # the t interval of the figure's logarithm, which is higher if errors are rare
        high = max(high, value * math.exp(min(Z * sd / value, _MOST_LOG_REACH)))
    return gamma_point(TAIL, value, sd), high


def _unseen_interval(tally: Tally, found: Estimate) -> tuple[float, float]:
    """For units that all agree: allows for the share of others that so many can miss."""
    others, value = 1 - TAIL ** (1 / found.units), found.value
    size = abs(value) or 1
    down, up = (gap if gap < math.inf else size for gap in (value - tally.low, tally.high - value))
    return value - others * down, value + others * up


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
