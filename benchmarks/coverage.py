"""How often each 95% interval covers its own quantity, in a seeded simulation.

    python -m benchmarks.coverage [--trials N] [--table rewards|errors]

Rewards: a trial draws each task's success rate from Beta(0.5, 0.5), and independent 0/1 rewards
from it. A second model's rate is 0.9 times the first's.

Errors: references have 20 words on average. Each unit (a task, or a group of 1 to 8 tasks) draws
its error rate from Beta(2, 18), whose mean is 0.1, and each task draws its errors from that rate.
A second model's rate is 0.9 times the first's. With loops, 2% of the first model's replies gain
200 errors, which is two thirds of all its errors.

The scores go through the code that answers /stats and /stats/compare. With 4,000 trials a figure
near 95% has a standard error of 0.35 points.
"""

import argparse
import json
from collections import Counter
from functools import partial

import numpy as np

from earpiece.records import Score, encode_entry
from earpiece.reports.bodies.comparison import comparison
from earpiece.reports.bodies.metrics import agent_metrics
from earpiece.reports.bodies.summary import summary
from earpiece.reports.cache import CachedRun

HANDICAP = 0.9
MEAN_REWARD = 0.5
MEAN_RATE, MEAN_WORDS, LOOP_CHANCE, LOOP_ERRORS = 0.1, 20, 0.02, 200
MISREAD = "Across repeats, misread as: the mean on all such tasks"

score = partial(Score, run="trial", time=0, repeat=0, scores={})


def run_of(scores):
    run = CachedRun("trial")
    run.add(list(map(encode_entry, scores)))
    return run


def covers(entry, suffix, truth):
    return entry[f"ci_low_95{suffix}"] <= truth <= entry[f"ci_high_95{suffix}"]


def rewards_trial(rng, tasks, repeats):
    rates = rng.beta(0.5, 0.5, tasks)
    run = run_of(
        score(model=model, task=str(task), repeat=repeat, scores={"reward": int(right)})
        for model, factor in {"a": 1, "b": HANDICAP}.items()
        for repeat in range(repeats)
        for task, right in enumerate((rng.random(tasks) < factor * rates).tolist())
    )
    stats = json.loads(b"".join(summary(run, "a", with_tasks=False)))
    agent, first = stats["agent_metrics"][0], stats["repeat_level_metrics"][0]
    paired, rerun = comparison(run, "a", run, "b", "reward"), "_across_repeats/mean/reward"
    gap = (1 - HANDICAP) * MEAN_REWARD
    return {
        "One repeat: the mean on all such tasks": covers(first, "/reward", MEAN_REWARD),
        "Across repeats: the mean on these tasks": covers(agent, rerun, rates.mean()),
        "Across tasks: the mean on all such tasks": covers(
            agent, "_across_tasks/reward", MEAN_REWARD
        ),
        "Paired: the difference on all such tasks": covers(paired, "", gap),
        MISREAD: covers(agent, rerun, MEAN_REWARD),
    }


def errors_trial(rng, units, *, grouped=False, labelled=False, loops=False):
    unit = np.repeat(np.arange(units), rng.integers(1, 9, units) if grouped else 1)
    rates = rng.beta(2, 18, units)[unit]
    words = 1 + rng.poisson(rng.gamma(3, (MEAN_WORDS - 1) / 3, len(unit)))
    errors = {"a": rng.binomial(words, rates), "b": rng.binomial(words, HANDICAP * rates)}
    errors["a"] += loops * LOOP_ERRORS * (rng.random(len(unit)) < LOOP_CHANCE)
    groups = [str(number) if labelled else None for number in unit.tolist()]
    run = run_of(
        score(model=model, task=str(task), group=groups[task], counts={"rate": counts})
        for model, wrong in errors.items()
        for task, counts in enumerate(zip(wrong.tolist(), words.tolist(), strict=True))
    )
    agent, paired = agent_metrics(run.model("a")), comparison(run, "a", run, "b", "corpus_rate")
    truth = MEAN_RATE + loops * LOOP_CHANCE * LOOP_ERRORS / MEAN_WORDS
    return {
        "Corpus rate": covers(agent, "_across_tasks/corpus_rate", truth),
        "Paired difference": covers(paired, "", truth - HANDICAP * MEAN_RATE),
    }


REWARD_DESIGNS = {
    f"{tasks} × {repeats}": partial(rewards_trial, tasks=tasks, repeats=repeats)
    for tasks, repeats in [(50, 4), (50, 8), (50, 32), (200, 2)]
}
ERROR_DESIGNS = {
    "50 tasks": partial(errors_trial, units=50),
    "200 tasks": partial(errors_trial, units=200),
    "50 groups": partial(errors_trial, units=50, grouped=True, labelled=True),
}
# These break what the intervals assume, and fall so far short that fewer trials show it.
HARD_DESIGNS = {
    "50 groups, not labelled": partial(errors_trial, units=50, grouped=True),
    **{f"{n} tasks, loops": partial(errors_trial, units=n, loops=True) for n in (50, 200, 1000)},
}
TABLES = {"rewards": REWARD_DESIGNS, "errors": ERROR_DESIGNS | HARD_DESIGNS}


def coverage(trial, trials):
    rng, covered = np.random.default_rng(0), Counter()
    for _ in range(trials):
        covered.update({name: int(hit) for name, hit in trial(rng).items()})
    return {name: 100 * count / trials for name, count in covered.items()}


def print_table(columns):
    print("| Interval |", *(f"{design} |" for design in columns))
    print("|---" * (len(columns) + 1) + "|")
    for name in next(iter(columns.values())):
        print(f"| {name} |", *(f"{column[name]:.1f}% |" for column in columns.values()))
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=4000)
    parser.add_argument("--table", choices=TABLES, action="append")
    arguments, figures = parser.parse_args(), []
    for table in arguments.table or TABLES:
        columns = {
            design: coverage(trial, arguments.trials // (4 if design in HARD_DESIGNS else 1))
            for design, trial in TABLES[table].items()
        }
        print_table(columns)
        judged = (column for design, column in columns.items() if design not in HARD_DESIGNS)
        figures += [value for column in judged for name, value in column.items() if name != MISREAD]
    outside = sum(not 93 <= value <= 97 for value in figures)
    print(f"{outside} of {len(figures)} figures are outside the target of 93% to 97%.")
    return int(outside > 0)


if __name__ == "__main__":
    raise SystemExit(main())
