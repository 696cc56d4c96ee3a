"""How often each 95% interval covers its own quantity, in a seeded simulation.

    python -m benchmarks.coverage [--trials N]

A trial draws each task's success rate from Beta(0.5, 0.5), and independent 0/1 rewards from it.
A second model's rate is 0.9 times the first's. The scores go through the code that answers /stats
and /stats/compare. With 4,000 trials a figure has a standard error of 0.35 points.
"""

import argparse
import json
from collections import Counter

import numpy as np

from earpiece.records import Score, encode_entry
from earpiece.reports.bodies.comparison import comparison
from earpiece.reports.bodies.summary import summary
from earpiece.reports.cache import CachedRun

DESIGNS = [(50, 4), (50, 8), (50, 32), (200, 2)]  # tasks, repeats
POPULATION_MEAN, HANDICAP = 0.5, 0.9
MISREAD = "Across repeats, misread as: the mean on all such tasks"


def simulated_run(rng, rates, repeats):
    run = CachedRun("trial")
    scores = [
        Score(run="trial", time=0, model=model, task=str(task), repeat=repeat, scores={"reward": x})
        for model, factor in {"a": 1, "b": HANDICAP}.items()
        for repeat in range(repeats)
        for task, x in enumerate((1 * (rng.random(len(rates)) < factor * rates)).tolist())
    ]
    run.add(list(map(encode_entry, scores)))
    return run


def covers(entry, suffix, truth):
    return entry[f"ci_low_95{suffix}"] <= truth <= entry[f"ci_high_95{suffix}"]


def trial(rng, tasks, repeats):
    rates = rng.beta(0.5, 0.5, tasks)
    run = simulated_run(rng, rates, repeats)
    stats = json.loads(b"".join(summary(run, "a", with_tasks=False)))
    agent, first = stats["agent_metrics"][0], stats["repeat_level_metrics"][0]
    paired, rerun = comparison(run, "a", run, "b", "reward"), "_across_repeats/mean/reward"
    gap = (1 - HANDICAP) * POPULATION_MEAN
    return {
        "One repeat: the mean on all such tasks": covers(first, "/reward", POPULATION_MEAN),
        "Across repeats: the mean on these tasks": covers(agent, rerun, rates.mean()),
        "Across tasks: the mean on all such tasks": covers(
            agent, "_across_tasks/reward", POPULATION_MEAN
        ),
        "Paired: the difference on all such tasks": covers(paired, "", gap),
        MISREAD: covers(agent, rerun, POPULATION_MEAN),
    }


def coverage(design, trials):
    rng, covered = np.random.default_rng(0), Counter()
    for _ in range(trials):
        covered.update({name: int(hit) for name, hit in trial(rng, *design).items()})
    return {name: 100 * count / trials for name, count in covered.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=4000)
    trials = parser.parse_args().trials
    columns = [coverage(design, trials) for design in DESIGNS]
    print("| Interval: quantity |", *(f"{tasks} × {repeats} |" for tasks, repeats in DESIGNS))
    print("|---" * (len(DESIGNS) + 1) + "|")
    for name in columns[0]:
        print(f"| {name} |", *(f"{column[name]:.1f}% |" for column in columns))
    figures = [value for column in columns for name, value in column.items() if name != MISREAD]
    outside = sum(not 93 <= value <= 97 for value in figures)
    print(f"\n{outside} of {len(figures)} figures are outside the target of 93% to 97%.")
    return int(outside > 0)


if __name__ == "__main__":
    raise SystemExit(main())
