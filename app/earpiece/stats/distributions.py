"""The t, beta and gamma distributions, as far as 95% intervals and two-sided tests need them.

All three rest on the incomplete beta function. SciPy has it, but would double the install.
"""

import math
from functools import lru_cache
from itertools import count
from statistics import NormalDist

import numpy as np

TAIL = 0.025  # what a 95% interval leaves out on each side
Z = NormalDist().inv_cdf(1 - TAIL)
# From these sizes on a series is as exact as needed, while log-gamma starts to lose digits.
_T_SERIES_FROM, _BETA_SERIES_FROM = 1000, 1e5
_NEARLY_INFINITE = 1e9  # a beta distribution with so large a `b` is a gamma, scaled down


@lru_cache(maxsize=4096)
def critical_value(df: float) -> float:
    """t(0.975, df): how many standard errors a 95% interval reaches to each side."""
    if df < _T_SERIES_FROM:
        return math.sqrt(df * math.exp(-_logit_quantile(2 * TAIL, df / 2, 0.5)))
    terms = (  # the Cornish-Fisher expansion
        (Z**3 + Z) / 4,
        (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
        (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
    )
    return Z + math.fsum(term / df**power for power, term in enumerate(terms, 1))


def p_value(t: float, df: float = math.inf) -> float:
    """The chance of a statistic at least this far from 0, on either side."""
    if math.isinf(df):
        return math.erfc(abs(t) / math.sqrt(2))
    ratio = t * t / df
    if ratio == 0 or math.isinf(ratio):
        return float(ratio == 0)
    return math.exp(_log_cdf(-math.log(ratio), df / 2, 0.5))


def sign_test(wins: int, losses: int) -> float:
    """The chance of so uneven a split, or a more uneven one, from tosses of a fair coin."""
    fewer, more = sorted((wins, losses))
    return min(2 * math.exp(_log_cdf(0, more, fewer + 1)), 1) if more else 1


def beta_low(a: float, b: float) -> float:
    """The 2.5% point of Beta(a, b). Its 97.5% point is `1 - beta_low(b, a)`."""
    return math.exp(_log_share(_logit_quantile(TAIL, a, b))) if a > 0 else 0


def gamma_point(share: float, mean: float, sd: float) -> float:
    """The value below which that share of a gamma distribution lies."""
    if mean <= 0 or sd <= mean / math.sqrt(_BETA_SERIES_FROM):
        return max(mean + NormalDist().inv_cdf(share) * sd, 0)
    shape = (mean / sd) ** 2
    if share < 0.5:
        log_odds = _logit_quantile(share, shape, _NEARLY_INFINITE)
    else:
        log_odds = -_logit_quantile(1 - share, _NEARLY_INFINITE, shape)
    return mean * (math.exp(log_odds) * _NEARLY_INFINITE / shape)


def _logit_quantile(share: float, a: float, b: float) -> float:
    """The log-odds of a beta quantile. On that scale Newton's method converges from anywhere."""
    y = math.log(a / b)
    if min(a, b) >= _BETA_SERIES_FROM:
        return y + NormalDist().inv_cdf(share) * math.sqrt(1 / a + 1 / b)
    for _ in range(100):
        log_cdf = _log_cdf(y, a, b)
        step = (math.log(share) - log_cdf) * math.exp(log_cdf - _log_density(y, a, b))
        y += step
        if abs(step) < 1e-7 * (1 + abs(y)):  # what is left is about the square of this
            break
    return y


def _log_cdf(y: float, a: float, b: float) -> float:
    """The log of the regularised incomplete beta function, at the log-odds `y`."""
    front = _log_density(y, a, b)
    if y < math.log((a + 1) / (b + 1)):  # the continued fraction converges on this side
        return front - math.log(a * _continued_fraction(a, b, math.exp(_log_share(y))))
    return math.log1p(-math.exp(front) / (b * _continued_fraction(b, a, math.exp(_log_share(-y)))))


def _log_density(y: float, a: float, b: float) -> float:
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return a * _log_share(y) + b * _log_share(-y) - log_beta


def _log_share(log_odds: float) -> float:
    return -float(np.logaddexp(0, -log_odds))


def _continued_fraction(a: float, b: float, x: float) -> float:
    """1 + d1 / (1 + d2 / ...), by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for m in count():
        before = value
        for term in (
            -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)),
            (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2)),
        ):
            upper, lower = 1 + term / upper, 1 / (1 + term * lower)
            value *= upper * lower
        if not abs(value / before - 1) > 1e-13:
            break
    return value
