"""Corpus figures: counts are summed over all samples, and one formula is applied to the sums.

The number of counts says which formula: 2 for errors over length, and sacreBLEU's 10 for BLEU and
18 for chrF. `sums` has a row for each count, and a column for each independent unit.
"""

import numpy as np

from earpiece.stats.arrays import Floats, Ints

RATIO, BLEU, CHRF = 2, 10, 18
_STEP = 1e-6


def corpus_figure(sums: Floats) -> Floats:
    """The figure of each column, or NaN where it is undefined."""
    with np.errstate(all="ignore"):
        return {RATIO: _ratio, BLEU: _bleu, CHRF: _chrf}[len(sums)](sums)


def linearised(sums: Floats) -> tuple[float, Floats]:
    """The figure over all units, and each unit's residual: how far it pulls that figure."""
    total = sums.sum(axis=1, keepdims=True)
    figure = float(corpus_figure(total)[0])
    with np.errstate(all="ignore"):
        if len(sums) == RATIO:
            return figure, (sums[0] - figure * sums[1]) / total[1]
        residuals = _slopes(total)[:, 0] @ sums
    return figure, residuals - residuals.sum() / max(len(residuals), 1)


def part_residuals(sums: Floats, part: Ints, totals: Floats) -> Floats:
    """As `linearised`, for the units of several figures. `totals` has a column for each `part`."""
    with np.errstate(all="ignore"):
        if len(sums) == RATIO:
            found: Floats = (sums[0] - _ratio(totals).take(part) * sums[1]) / totals[1].take(part)
        else:
            found = (_slopes(totals)[:, part] * sums).sum(axis=0)
            found -= (np.bincount(part, found) / np.bincount(part)).take(part)
    return found


def _slopes(totals: Floats) -> Floats:
    """How fast each column's figure rises with each of its counts."""
    steps = _STEP * np.eye(len(totals))[:, :, None] * totals
    above, below = ((totals[:, None] + s).reshape(len(totals), -1) for s in (steps, -steps))
    rise = (corpus_figure(above) - corpus_figure(below)).reshape(totals.shape)
    return np.nan_to_num(rise / (2 * _STEP * totals))


def _ratio(sums: Floats) -> Floats:
    return np.where(sums[1] > 0, sums[0] / sums[1], np.nan)


def _bleu(sums: Floats) -> Floats:
    """As sacreBLEU's default: each further order without a match gets half as much credit."""
    reply_length, reference_length, matches, ngrams = sums[0], sums[1], sums[2:6], sums[6:]
    smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=0))
    brevity = np.minimum(1 - reference_length / reply_length, 0)
    score = 100 * np.exp(brevity + np.log(smoothed / ngrams).mean(axis=0))
    return np.where(matches.any(axis=0) & ngrams.all(axis=0), score, 0.0)


def _chrf(sums: Floats) -> Floats:
    """The F2 score of the mean precision and recall, over the orders that both texts have."""
    reply, reference, matches = sums[0::3], sums[1::3], sums[2::3]
    used = (reply > 0) & (reference > 0)
    precision = np.where(used, matches / reply, 0).sum(axis=0) / used.sum(axis=0)
    recall = np.where(used, matches / reference, 0).sum(axis=0) / used.sum(axis=0)
    return np.where(precision > 0, 500 * precision * recall / (4 * precision + recall), 0.0)
