"""The t, beta and gamma distributions, as far as 95% intervals and two-sided tests need them.

All three rest on the incomplete beta function. SciPy has it, but would double the install.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from earpiece.stats.arrays import Floats

TAIL = 0.025  # what a 95% interval leaves out on each side
Z = NormalDist().inv_cdf(1 - TAIL)
# From these sizes on a series is as exact as needed, while log-gamma starts to lose digits.
_T_SERIES_FROM, _BETA_SERIES_FROM = 1000, 1e5
_NEARLY_INFINITE = 1e9  # a beta distribution with so large a `b` is a gamma, scaled down


@lru_cache(maxsize=4096)
def critical_value(df: float) -> float:
    """t(0.975, df): how many standard errors a 95% interval reaches to each side."""
    if df < _T_SERIES_FROM:
        return math.sqrt(df * math.exp(-_logit_quantile(2 * TAIL, df / 2, 0.5)[0]))
    terms = (  # the Cornish-Fisher expansion
        (Z**3 + Z) / 4,
        (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
        (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
    )
    return Z + math.fsum(term / df**power for power, term in enumerate(terms, 1))


def critical_values(df: Floats) -> Floats:
    return np.fromiter(map(critical_value, df.tolist()), float)


def p_value(t: float, df: float = math.inf) -> float:
    """The chance of a statistic at least this far from 0, on either side."""
    if math.isinf(df):
        return math.erfc(abs(t) / math.sqrt(2))
    ratio = t * t / df
    if ratio == 0 or math.isinf(ratio):
        return float(ratio == 0)
    return _cdf(-math.log(ratio), df / 2, 0.5)


def sign_test(wins: int, losses: int) -> float:
    """The chance of so uneven a split, or a more uneven one, from tosses of a fair coin."""
    fewer, more = sorted((wins, losses))
    return min(2 * _cdf(0, more, fewer + 1), 1) if more else 1


def beta_low(a: ArrayLike, b: ArrayLike) -> Floats:
    """The 2.5% point of each Beta(a, b). Its 97.5% point is `1 - beta_low(b, a)`."""
    a, b = _arrays(a, b)
    found = np.zeros(len(a))
    found[a > 0] = np.exp(_log_share(_logit_quantile(TAIL, a[a > 0], b[a > 0])))
    return found


def gamma_point(share: float, mean: ArrayLike, sd: ArrayLike) -> Floats:
    """The value below which that share of each gamma distribution lies."""
    mean, sd = _arrays(mean, sd)
    found = np.maximum(mean + NormalDist().inv_cdf(share) * sd, 0)
    skewed = (mean > 0) & (sd > mean / math.sqrt(_BETA_SERIES_FROM))
    shape = (mean[skewed] / sd[skewed]) ** 2
    if share < 0.5:
        log_odds = _logit_quantile(share, shape, _NEARLY_INFINITE)
    else:
        log_odds = -_logit_quantile(1 - share, _NEARLY_INFINITE, shape)
    found[skewed] = mean[skewed] * (np.exp(log_odds) * _NEARLY_INFINITE / shape)
    return found


def _arrays(*numbers: ArrayLike) -> list[Floats]:
    return list(np.broadcast_arrays(*(np.array(one, float, ndmin=1) for one in numbers)))


def _logit_quantile(share: float, a: ArrayLike, b: ArrayLike) -> Floats:
    """The log-odds of beta quantiles. On that scale Newton's method converges from anywhere."""
    a, b = _arrays(a, b)
    found: Floats = np.log(a / b) + NormalDist().inv_cdf(share) * np.sqrt(1 / a + 1 / b)
    unsettled = np.flatnonzero(np.minimum(a, b) < _BETA_SERIES_FROM)
    log_beta = _log_beta(a, b)
    for _ in range(100):
        if not len(unsettled):
            break
        y, own = found[unsettled], (a[unsettled], b[unsettled])
        log_cdf, log_density = _log_cdf_and_density(y, *own, log_beta[unsettled])
        step = (math.log(share) - log_cdf) * np.exp(log_cdf - log_density)
        found[unsettled] = y = y + step
        unsettled = unsettled[abs(step) >= 1e-7 * (1 + abs(y))]  # what is left is about its square
    return found


def _cdf(y: float, a: float, b: float) -> float:
    """The regularised incomplete beta function, at the log-odds `y`."""
    at, *own = _arrays(y, a, b)
    return math.exp(_log_cdf_and_density(at, own[0], own[1], _log_beta(*own))[0][0])


def _log_cdf_and_density(
    y: Floats, a: Floats, b: Floats, log_beta: Floats
) -> tuple[Floats, Floats]:
    log_x, log_rest = _log_share(y), _log_share(-y)
    log_density = a * log_x + b * log_rest - log_beta
    is_low = y < np.log((a + 1) / (b + 1))  # the continued fraction converges in the nearer tail
    near, far = np.where(is_low, a, b), np.where(is_low, b, a)
    x = np.exp(np.where(is_low, log_x, log_rest))
    found = log_density - np.log(near * _continued_fraction(near, far, x))
    found[~is_low] = np.log1p(-np.exp(found[~is_low]))
    return found, log_density


def _log_beta(a: Floats, b: Floats) -> Floats:
    of_a, of_b, of_sum = (np.fromiter(map(math.lgamma, n.tolist()), float) for n in (a, b, a + b))
    found: Floats = of_a + of_b - of_sum
    return found


def _log_share(log_odds: Floats) -> Floats:
    found: Floats = -np.logaddexp(0, -log_odds)
    return found


def _continued_fraction(a: Any, b: Any, x: Any) -> Any:
    """1 + d1 / (1 + d2 / ...), by Lentz's method."""
    any_of: Callable[[Any], Any] = np.any
    if len(x) == 1:  # Python's own numbers are then twenty times as quick
        a, b, x, any_of = a.item(), b.item(), x.item(), bool
    value, upper, lower, is_moving, both = 1.0, 1.0, 0.0, True, a + b
    for m in count():
        before, odd = value, (even := a + 2 * m) + 1
        for term in (
            (-m - a) * (both + m) * x / (even * odd),
            (m + 1) * (b - m - 1) * x / (odd * (even + 2)),
        ):
            upper, lower = 1 + term / upper, 1 / (1 + term * lower)
            value = value * (upper * lower)
        is_moving = is_moving & (abs(value / before - 1) > 1e-13)
        if not any_of(is_moving):
            break
    return value
