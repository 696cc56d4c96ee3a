"""How often each 95% interval covers its own quantity, and how wide it is, in a seeded simulation.

    python -m benchmarks.coverage [--trials N] [--table accuracy|errors|real|gym]

Accuracy: each unit (a task, or a speaker with 1 to 19 tasks) draws its success rate from a beta
distribution, and its 0/1 rewards from that rate. A second model's rate is 0.9 times the first's.

Errors: references have 20 words on average. Each unit draws its error rate from a beta
distribution, and each task draws its errors from that rate. A second model's rate is 0.9 times the
first's. With loops, 2% of the first model's replies gain 200 errors.

Real: tasks are drawn from the counts in `whisper-counts.csv`: Whisper tiny and base on utterances
of LibriSpeech (Panayotov and others, CC BY 4.0) and LJ Speech (Keith Ito, public domain). BLEU and
chrF compare the transcripts with the references. The truth is the figure over all utterances.

The scores go through the code that answers /stats and /stats/compare. A width is the median, as a
multiple of the median width of the plain t interval. It exits with 1 if a target is missed.
"""

import argparse
import csv
import json
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.support.targets import judge, none_of
from earpiece.records import Score, encode_entry
from earpiece.reports.cache import CachedRun
from earpiece.reports.metrics import agent_metrics
from earpiece.reports.queries import CompareQuery
from earpiece.reports.summary import summary
from earpiece.stats.corpus import corpus_figure
from earpiece.stats.distributions import critical_value

LEAST_COVERAGE, MOST_WIDTH = 93, 1.35
HANDICAP = 0.9
MEAN_WORDS, LOOP_CHANCE, LOOP_ERRORS = 20, 0.02, 200

score = partial(Score, run="trial", time=0, repeat=0, scores={})


class Trial(NamedTuple):
    """One interval, beside the truth and the range that it must lie in."""

    low: float
    high: float
    plain_width: float
    truth: float
    possible: tuple[float, float]


class Design(NamedTuple):
    """A way to draw runs. Width is judged from 10 units on, away from the edges of the range."""

    trial: Callable[[np.random.Generator], dict[str, Trial]]
    judges_width: bool = True
    judges_coverage: bool = True


class Run(CachedRun):
    """A run in memory, which also stands in for the cache that a query asks for it."""

    def __init__(self, scores):
        super().__init__("trial")
        self.add(list(map(encode_entry, scores)))

    def require(self, *_):
        yield from ()
        return self


def read(entry, suffix, units, truth, possible=(-np.inf, np.inf)):
    low, high = entry[f"ci_low_95{suffix}"], entry[f"ci_high_95{suffix}"]
    se = entry[f"se{suffix}"] if f"se{suffix}" in entry else entry[f"sem{suffix}"]
    return Trial(low, high, 2 * se * critical_value(units - 1), truth, possible)


def alone_and_paired(run, field, units, truths, most):
    [paired] = map(json.loads, CompareQuery("trial", "a", None, "b", field).answer(run))
    agent = agent_metrics(run.model("a"))
    return {
        "One model": read(agent, f"_across_tasks/{field}", units, truths[0], (0, most)),
        "Paired": read(paired, "", units, truths[0] - truths[1], (-most, most)),
    }


def draw_rates(rng, units, mean, alike, speakers):
    """Each task's rate and group. The larger `alike` is, the less the units differ."""
    unit = np.repeat(np.arange(units), rng.integers(1, 20, units) if speakers else 1)
    groups = [str(number) if speakers else None for number in unit.tolist()]
    return rng.beta(mean * alike, (1 - mean) * alike, units)[unit], groups


def rewards_run(rng, rates, groups, repeats):
    return Run(
        score(
            model=model, task=str(task), group=groups[task], repeat=repeat, scores={"reward": hit}
        )
        for model, factor in {"a": 1, "b": HANDICAP}.items()
        for repeat in range(repeats)
        for task, hit in enumerate((1.0 * (rng.random(len(rates)) < factor * rates)).tolist())
    )


def counts_run(counts, groups):
    return Run(
        score(model=model, task=str(task), group=groups[task], counts={"x": row})
        for model, rows in zip("ab", counts, strict=True)
        for task, row in enumerate(rows.T.tolist())
    )


def accuracy_trial(rng, units, mean, repeats=1, speakers=False):
    run = rewards_run(rng, *draw_rates(rng, units, mean, 5 if speakers else 1, speakers), repeats)
    return alone_and_paired(run, "reward", units, (mean, HANDICAP * mean), 1)


def errors_trial(rng, units, mean, speakers=False, loops=False):
    rates, groups = draw_rates(rng, units, mean, 20, speakers)
    words = 1 + rng.poisson(rng.gamma(3, (MEAN_WORDS - 1) / 3, len(rates)))
    ours, theirs, truth = rng.binomial(words, rates), rng.binomial(words, HANDICAP * rates), mean
    if loops:
        ours += LOOP_ERRORS * (rng.random(len(rates)) < LOOP_CHANCE)
        truth += LOOP_CHANCE * LOOP_ERRORS / MEAN_WORDS
    run = counts_run(np.array([[ours, words], [theirs, words]]), groups)
    return alone_and_paired(run, "corpus_x", units, (truth, HANDICAP * mean), np.inf)


@cache
def real_counts(measure):
    """For each of the two models, a row for each count and a column for each utterance."""
    with Path(__file__).with_name("whisper-counts.csv").open() as file:
        rows = list(csv.DictReader(file))
    counts = [[row[f"{model} {measure}"].split() for row in rows] for model in ("base", "tiny")]
    return np.array(counts, float).transpose(0, 2, 1)


def real_trial(rng, tasks, measure):
    counts = real_counts(measure)
    truths = [corpus_figure(own.sum(axis=1, keepdims=True))[0] for own in counts]
    run = counts_run(counts[..., rng.integers(counts.shape[2], size=tasks)], [None] * tasks)
    return alone_and_paired(run, "corpus_x", tasks, truths, np.inf if measure == "WER" else 100)


def gym_trial(rng, tasks, repeats):
    rates, groups = draw_rates(rng, tasks, 0.5, 1, speakers=False)
    run = rewards_run(rng, rates, groups, repeats)
    stats = json.loads(b"".join(summary(run, "a", with_tasks=False)))
    agent, first = stats["agent_metrics"][0], stats["repeat_level_metrics"][0]
    return {
        "One repeat": read(first, "/reward", tasks, 0.5),
        "Across repeats": read(agent, "_across_repeats/mean/reward", repeats, rates.mean()),
    }


def accuracy_design(units, mean, **others):
    trial = partial(accuracy_trial, units=units, mean=mean, **others)
    return Design(trial, judges_width=units >= 10 and mean <= 0.9)


def errors_design(units, mean, **others):
    trial = partial(errors_trial, units=units, mean=mean, **others)
    # A smaller run often holds no loop, and then nothing in it shows the risk.
    is_reachable = units >= 200 or "loops" not in others
    return Design(trial, is_reachable and units >= 10 and mean >= 0.05, is_reachable)


TABLES = {
    "accuracy": {
        **{
            f"{tasks} tasks × {repeats}, {mean:.0%}": accuracy_design(tasks, mean, repeats=repeats)
            for tasks, repeats in [(20, 1), (200, 1), (20, 8), (50, 4)]
            for mean in (0.5, 0.9, 0.99)
        },
        **{f"{n} speakers, 80%": accuracy_design(n, 0.8, speakers=True) for n in (5, 20)},
    },
    "errors": {
        **{
            f"{clips} clips, WER {mean:.0%}": errors_design(clips, mean)
            for clips, mean in [(6, 0.1), (10, 0.1), (50, 0.1), (200, 0.1), (20, 0.02), (50, 0.02)]
        },
        **{f"{n} speakers, WER 10%": errors_design(n, 0.1, speakers=True) for n in (5, 20, 50)},
        **{f"{n} clips, loops": errors_design(n, 0.1, loops=True) for n in (50, 200, 500)},
    },
    "real": {
        f"{tasks} real clips, {measure}": Design(partial(real_trial, tasks=tasks, measure=measure))
        for measure in ("WER", "BLEU", "chrF")
        for tasks in (20, 100)
    },
    "gym": {
        f"{tasks} tasks × {repeats}, 50%": Design(partial(gym_trial, tasks=tasks, repeats=repeats))
        for tasks, repeats in [(50, 4), (50, 8), (50, 32), (200, 2)]
    },
}


def measure(design, trials):
    """Each interval's trials."""
    rng, found = np.random.default_rng(0), defaultdict(list)
    for _ in range(trials):
        for name, trial in design.trial(rng).items():
            found[name].append(trial)
    return found


def assess(name, design, trials):
    """The table's cell, and the targets that were missed."""
    coverage = 100 * np.mean([one.low <= one.truth <= one.high for one in trials])
    plain = np.median([one.plain_width for one in trials])
    width = np.median([one.high - one.low for one in trials]) / plain if plain else np.inf
    misses = {
        "coverage": design.judges_coverage and coverage < LEAST_COVERAGE,
        "width": design.judges_width and width > MOST_WIDTH,
        "range": any(one.low < one.possible[0] or one.high > one.possible[1] for one in trials),
        # Repeats that agree exactly have no spread, and NeMo Gym's formula says so.
        "zero width": name != "Across repeats" and any(one.low == one.high for one in trials),
    }
    cell = f"{coverage:.1f}% ({width:.2f})" if plain else f"{coverage:.1f}%"
    return cell, [target for target, missed in misses.items() if missed]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--table", choices=TABLES, action="append")
    arguments, missed = parser.parse_args(), []
    for table in arguments.table or TABLES:
        for number, (label, design) in enumerate(TABLES[table].items()):
            found, cells = measure(design, arguments.trials), []
            if number == 0:
                print("\n| Design |", " | ".join(found), "|\n|---|---|---|")
            for name, trials in found.items():
                cell, misses = assess(name, design, trials)
                cells.append(cell)
                missed += [f"{label}, {name.lower()}: {target}" for target in misses]
            print(f"| {label} |", " | ".join(cells), "|", flush=True)
    return judge([none_of("Intervals that miss a target", missed)])


if __name__ == "__main__":
    sys.exit(main())
