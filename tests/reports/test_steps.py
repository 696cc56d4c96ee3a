"""Figures over training: each step's own, and what a task's steps are in the figures of all."""

import csv
import json
import random

import pytest

from earpiece.cli import main
from earpiece.errors import BadRequest, NotFound
from earpiece.records import Choice, Planned, Score
from earpiece.reports.metrics import agent_metrics
from earpiece.reports.queries import CompareQuery, StatsQuery, TableQuery
from earpiece.reports.steps import step_level_metrics
from tests.reports.desk import request, scored, strict_json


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


def ask(desk, query):
    return strict_json(b"".join(query.answer(desk.runs)))


CURVE = {0: [[0, 0]] * 9 + [[0, 1]], 5: [[0, 1]] * 10, 10: [[1, 1]] * 9 + [[0, 1]]}


async def test_the_curve_has_an_entry_for_each_step_and_for_each_subset_if_asked(desk):
    await desk.write(*training(CURVE, subset="train"), *training({10: [[0], [0]]}, subset="dev"))
    await desk.write(request("unlabelled", subset="dev"))

    pooled, apart = (ask(desk, StatsQuery("r", by_subset=own, by_step=True)) for own in (0, 1))

    curve = [(e["step"], e["task_count"], e["best@2/reward"]) for e in pooled["step_level_metrics"]]
    assert curve == [pytest.approx(one) for one in [(0, 10, 0.075), (5, 10, 0.75), (10, 12, 0.975)]]
    assert [(e["subset"], e["step"], e["mean/reward"]) for e in apart["step_level_metrics"]] == [
        ("dev", 10, 0),
        ("train", 0, 0.05),
        ("train", 5, 0.5),
        ("train", 10, 0.95),
    ]
    assert pooled["steps"] == 3
    assert "no_step" in pooled["warning_codes"]


async def test_two_steps_are_compared_task_by_task(desk):
    await desk.write(*training(CURVE))

    found = ask(desk, CompareQuery("r", step=10, other_step=0))

    assert (found["tasks"], found["difference"]) == (10, pytest.approx(0.9))
    assert "higher for m at step 10 than for m at step 0" in found["verdict"]
    with pytest.raises(NotFound, match=r"no samples at step 7\. Its steps are from 0 to 10"):
        ask(desk, CompareQuery("r", step=7, other_step=0))
    with pytest.raises(BadRequest, match="Give step too"):
        ask(desk, CompareQuery("r", other_step=0))


@pytest.mark.parametrize("other_run", ["r", "other"])
async def test_two_curves_pair_by_task_and_step_and_a_task_is_one_unit(desk, other_run):
    await desk.write(*training(CURVE, model="a"), *training(CURVE, model="b", run=other_run))

    found = desk.compare(other_run=other_run)

    assert (found["tasks"], found["groups"], found["difference"]) == (30, 10, 0)


async def test_a_model_with_no_steps_meets_a_chosen_step_or_the_last(desk):
    await desk.write(*training(CURVE), *training({None: CURVE[0]}, model="base"))
    sides = {"model": "m", "other_model": "base"}

    rows = desk.stats()["table"]["rows"]

    assert [(row["model"], row["cells"][0]["value"]) for row in rows] == [
        ("m", 0.95),
        ("base", 0.05),
    ]
    assert ask(desk, CompareQuery("r", **sides, step=5))["difference"] == pytest.approx(0.45)
    with pytest.raises(BadRequest, match="share no step"):
        ask(desk, CompareQuery("r", **sides))


async def test_checkpoints_with_names_of_their_own_are_ranked_on_the_same_tasks(desk):
    for step, tasks in CURVE.items():
        await desk.write(*training({step: tasks}, model=f"at-{step}"))

    table = desk.stats()["table"]

    assert [row["model"] for row in table["rows"]] == ["at-10", "at-5", "at-0"]
    assert table["warnings"] == []


async def test_samples_are_listed_by_step(desk):
    await desk.write(*training(CURVE))

    assert {(one["step"], one["scores"]["reward"]) for one in desk.samples(step=[5])} == {
        (5, 0),
        (5, 1),
    }


async def test_the_commands_print_the_curve_and_compare_two_steps(desk, capsys):
    await desk.write(*training(CURVE))
    where = ["r", "--data-dir", str(desk.settings.data_dir)]

    assert main(["stats", *where, "--by", "step", "--format", "csv"]) == 0
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert main(["stats", *where, "--by", "step"]) == 0
    assert "best@k" in capsys.readouterr().out
    gate = ["compare", *where, "--step", "0", "--other-step", "10", "--fail-if-worse"]

    assert [(row["step"], row["mean"], row["best@k"]) for row in rows][1] == ("5", "0.5", "0.75")
    assert all(float(row["ci_low_95"]) < float(row["mean"]) for row in rows)
    assert main(gate) == 3


async def test_a_score_cannot_move_its_request_to_another_step(desk):
    await desk.write(stepped := request(step=0), bare := request("u", choices=(Choice(),) * 2))

    def row(record, step, choice=0):
        return {"request_id": record.request_id, "step": step, "choice": choice, "reward": 1}

    with pytest.raises(BadRequest, match="is at step 0, not 3"):
        await desk.post([row(stepped, 3)])
    with pytest.raises(BadRequest, match="is at step 70000, not 2"):
        await desk.post([row(bare, 70_000), row(bare, 2, choice=1)])
    await desk.post([row(stepped, 0), row(bare, 4), row(bare, 4, choice=1)])

    assert desk.stats()["table"]["steps"] == [0, 4]


async def test_the_table_takes_one_step_or_says_that_it_pools_them(desk, capsys):
    await desk.write(*training(CURVE), *training({5: CURVE[5]}, model="brief"))
    await desk.write(
        *training(
            {0: CURVE[0], 10: CURVE[5]},
            run="r-phone",
            perturb="phone",
            changes=("perturbed:phone",),
        )
    )
    command = ["table", "r", "--data-dir", str(desk.settings.data_dir)]

    found = json.loads(b"".join(TableQuery("r", step=10).answer(desk.runs)))

    assert [(row["model"], row["cells"][0]["value"]) for row in found["rows"]] == [("m", 0.95)]
    assert found["warnings"] == ["left out, with no samples at step 10: brief"]
    assert [(one["clean_value"], one["value"]) for one in found["perturbations"]] == [(0.95, 0.5)]
    with pytest.raises(NotFound, match=r"no samples at step 7\. Its steps are from 0 to 10"):
        ask(desk, TableQuery("r", step=7))
    assert main([*command, "--step", "0"]) == 0
    assert "Run r, at step 0." in (printed := capsys.readouterr().out)
    assert "pool" not in printed
    assert main(command) == 0
    assert "the figures pool the steps" in capsys.readouterr().out
