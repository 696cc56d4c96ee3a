"""Figures over training: each step's own, and what a task's steps are in the figures of all."""

import random

import pytest

from earpiece.errors import BadRequest
from earpiece.records import Choice, Planned, Score
from earpiece.reports.metrics import agent_metrics
from earpiece.reports.steps import step_level_metrics
from tests.reports.desk import request, scored


def rewarded(task, step, reward, **fields):
    record = request(task, step=step, **fields)
    named = {"request_id": record.request_id, "scores": {"reward": reward}}
    return record, Score(run=record.run, time=record.time, **named)


def training(rewards, **fields):
    """`rewards` has, by step, each task's list of rewards."""
    return [
        entry
        for step, tasks in rewards.items()
        for task, own in enumerate(tasks)
        for reward in own
        for entry in rewarded(f"t{task}", step, reward, **fields)
    ]


def any_sample(rng, task, step, kind):
    labels = {"step": step, "subset": rng.choice("ab"), "latency_s": rng.random()}
    if kind == "groups" and task % 5:
        labels["group"] = f"speaker-{task % 3}"
    if rng.random() < 0.15:
        return [request(f"t{task}", outcome="failed", refused=rng.random() < 0.5, **labels)]
    words, errors = rng.randrange(1, 30), rng.choice([0, 0, step % 4])
    labels |= {"word_errors": errors, "reference_words": words, "audio_seconds": words / 2}
    record = request(f"t{task}", completion_tokens=7, cost=0.01, **labels)
    scores = {
        "pass": rng.randrange(2),
        "reward": rng.choice([0, 1, rng.random()]) if step % 2 else 1,
        "gain": rng.gauss(0, 5),
        "percent": 100 * rng.randrange(2),
        "bleu": 20.0,
    }
    if rng.random() < 0.2:
        del scores["gain"]
    ngrams = [words + 3 - n for n in range(4)]
    counts = {"bleu": (words + 3, words + 4, *(rng.randrange(n + 1) for n in ngrams), *ngrams)}
    named = {"request_id": record.request_id, "scores": scores, "counts": counts}
    return [record, Score(run="r", time=record.time, **named)]


@pytest.mark.parametrize("kind", ["one repeat", "repeats", "groups"])
async def test_a_step_has_the_figures_of_a_run_with_only_its_samples(desk, kind):
    rng = random.Random(kind)
    for step in (0, 1, 2, 3, 10, 70_000):
        for task in range(1 if step == 3 else rng.randrange(4, 14)):
            for _ in range(1 if kind == "one repeat" else rng.choice([1, 3, 8, 40])):
                await desk.write(*any_sample(rng, task, step, kind))
    desk.stats()
    samples = desk.runs._held["r"].samples().by_model["m"]

    entries = [entry for block in step_level_metrics(samples) for entry in block]

    assert len(entries) >= 5
    for entry in entries:
        alone = agent_metrics(samples.at_step(entry.pop("step")))
        assert entry.pop("agent_ref") == alone.pop("agent_ref")
        assert entry == pytest.approx(alone, rel=1e-5, abs=1e-9)
        assert all(type(entry[key]) is int for key in alone if "count" in key)


async def test_a_task_at_several_steps_is_no_repeat_and_one_unit(desk):
    tasks = [[1, 1], [0, 0], [1, 1], [0, 1], [0, 0], [1, 1]]
    await desk.write(*training({0: tasks}, run="once"), *training(dict.fromkeys(range(9), tasks)))

    once, every = desk.agent("once"), desk.agent()

    assert (every["repeat_count"], every["group_count"]) == (2, 6)
    assert "best@3/reward" not in every
    for key in ("best@2/reward", "mean_across_tasks/reward", "se_across_tasks/reward"):
        assert every[key] == pytest.approx(once[key])
    assert desk.stats()["warnings"] == []


async def test_each_choice_is_a_repeat_of_its_own_step(desk):
    for step in range(3):
        record = request(step=step, choices=(Choice(),) * 4)
        await desk.write(record)
        rows = [{"request_id": record.request_id, "choice": n, "r": n <= step} for n in range(4)]
        await desk.post(rows)

    found = desk.agent()

    assert (found["sample_count"], found["repeat_count"], found["mean/r"]) == (12, 4, 0.5)


async def test_new_seeds_at_each_step_make_no_further_repeats(desk):
    await desk.write(*(request(step=seed // 2, seed=seed) for seed in range(6)))

    assert (desk.stats()["repeats_from"], desk.agent()["repeat_count"]) == ("seed", 2)


async def test_a_score_finds_its_step_by_its_label_or_by_its_time(desk):
    for subset in "ab":
        await desk.write(request(step=1, subset=subset), request(step=2, subset=subset))
    await desk.write(request("only here", step=1, subset="a"))
    with pytest.raises(BadRequest, match="at several steps"):
        await desk.post([scored(reward=1) | {"subset": "a"}])

    rows = [scored(reward=n) | {"subset": s, "step": n} for s in "ab" for n in (1, 2)]
    await desk.post([*rows, scored("only here", reward=1)])

    found = desk.agent()
    assert (found["sample_count"], found["mean/reward"]) == (5, 1.4)


async def test_a_plan_may_name_a_step_or_leave_it_to_the_request(desk):
    plan = {"run": "r", "time": 0, "model": "m", "task": "t"}
    await desk.write(Planned(**plan), Planned(**plan, step=8), request(step=7))

    found = desk.stats()["samples"]

    assert (found["answered"], found["unsent"]) == (1, 1)


@pytest.mark.parametrize("step", [-1, 1.5, "next", True])
async def test_a_scores_step_must_be_a_whole_number(desk, step):
    with pytest.raises(BadRequest, match="'step' must be a whole number"):
        await desk.post([scored(reward=1) | {"step": step}])


async def test_perturbed_answers_are_no_repeats_of_clean_ones(desk):
    await desk.write(request(), request(perturb="noise:10"), request(channels="1"))
    await desk.write(
        request(run="sets", subset="a"), request(run="sets", subset="b", perturb="phone")
    )

    names = [entry["agent_ref"]["name"] for entry in desk.stats()["agent_metrics"]]

    assert names == ["m", "m (channels=1)", "m (perturb=noise:10)"]
    assert desk.agent("sets")["task_count"] == 2
