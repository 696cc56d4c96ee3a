"""Student's t distribution, as far as a 95% interval and a two-sided test need it."""

import math
from functools import lru_cache
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)
# From here on the series in 1/df is exact to rounding, while log-gamma starts to lose digits.
_SERIES_FROM = 1000


@lru_cache(maxsize=4096)
def critical_value(df: int) -> float:
    """t(0.975, df): how many standard errors a 95% interval reaches to each side."""
    t = _series(df)
    if df < _SERIES_FROM:
        for _ in range(8):  # Newton's method; df = 1 is the slowest, and needs five steps
            t += (p_value(t, df) - 0.05) / (2 * _density(t, df))
    return t


def p_value(t: float, df: int) -> float:
    """The chance of a statistic at least this far from 0, on either side."""
    ratio = t * t / df
    if ratio == 0 or math.isinf(ratio):
        return float(ratio == 0)
    # The regularised incomplete beta function I_x(a, b), on the side where it converges.
    a, b, x, y = df / 2, 0.5, 1 / (1 + ratio), ratio / (1 + ratio)
    front = math.exp(-a * math.log1p(ratio) + b * math.log(y) - _log_beta(a, b))
    if x < (a + 1) / (a + b + 2):
        return front / (a * _continued_fraction(a, b, x))
    return 1 - front / (b * _continued_fraction(b, a, y))


def _series(df: int) -> float:
    """The Cornish-Fisher expansion around the normal quantile."""
    z = _Z
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + math.fsum(term / df**power for power, term in enumerate(terms, 1))


def _density(t: float, df: int) -> float:
    return math.exp(-(df + 1) / 2 * math.log1p(t * t / df) - _log_beta(df / 2, 0.5)) / math.sqrt(df)


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def _continued_fraction(a: float, b: float, x: float) -> float:
    """1 + d1 / (1 + d2 / ...), from the inside out. With a or b at 1/2, 200 pairs are plenty."""
    value = 1.0
    for m in range(200, -1, -1):
        value = 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)) / value
        if m:
            value = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / value
    return value
