"""A worse model does not win by a second scorer, a third model's outage or a score's direction."""

import itertools
import random
import subprocess
import sys

import pytest

from earpiece.errors import BadRequest
from earpiece.reports.columns.fields import lower_by_name
from earpiece.reports.queries import CompareQuery, StatsQuery
from tests.reports.desk import request, scored
from tests.reports.test_table import ask, column, rewards, said, table


def order(found):
    return [row["model"] for row in found["rows"]]


def two_scorers(model, choices, answers, subset=None):
    later = [None] * len(choices) + answers
    return rewards(model, choices, subset, "accuracy") + rewards(
        model, later, subset, "exact_match"
    )


@pytest.mark.parametrize("subset", [None, "dev"])
@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (([1, 0], [1] * 20), ([1, 1], [0] * 20)),
        (([1] * 20, [0, 0]), ([1] * 15 + [0] * 5, [1, 1])),
        (([1] * 5 + [0] * 6, [1] * 10), ([1] * 6 + [0] * 5, [0] * 10)),
    ],
)
async def test_each_scorer_has_a_column_and_counts_as_its_tasks_do(desk, good, bad, subset):
    await desk.post(two_scorers("good", *good, subset) + two_scorers("bad", *bad, subset))
    found = table(desk)
    assert [one["field"] for one in found["columns"]] == ["accuracy", "exact_match"]
    assert order(found) == ["good", "bad"]
    assert [cell["tasks"] for cell in found["rows"][0]["cells"]] == list(map(len, good))
    assert found["warnings"] == []


async def test_one_question_does_not_outrank_twelve_transcripts(desk):
    for model, (accuracy, reply) in {"good": (0, "red fox"), "bad": (1, "x y")}.items():
        await desk.post(rewards(model, [accuracy], name="accuracy"))
        await desk.write(*(said(f"clip{n}", "red fox", reply, model=model) for n in range(12)))
    assert column(table(desk), at=1) == [("good", 0), ("bad", 1)]


async def test_a_score_out_of_100_weighs_no_more_than_one_out_of_1(desk):
    for model, (right, percent) in {"good": (1, 0), "bad": (0, 100)}.items():
        await desk.post(
            rewards(model, [right] * 9) + rewards(model, [None] * 9 + [percent], None, "f1")
        )
    assert order(table(desk)) == ["good", "bad"]


@pytest.mark.parametrize("flaky", [[1, 0], [1] * 9])
async def test_a_model_that_lacks_most_tasks_takes_none_from_the_others(desk, flaky):
    await desk.post(rewards("good", [0] + [1] * 19) + rewards("bad", [1, 1] + [0] * 18))
    await desk.post(rewards("flaky", flaky))
    found = table(desk)
    assert column(found) == [("good", 0.95), ("bad", 0.1), ("flaky", None)]
    assert (found["unranked"], found["warning_codes"]) == (
        ["flaky"],
        ["unanswered", "too_few_tasks"],
    )
    means = ask(desk, StatsQuery("r", shared=True))["agent_metrics"]
    assert [one["count_across_tasks/reward"] for one in means] == [20, len(flaky), 20]
    assert desk.compare("good", "flaky")["tasks"] == len(flaky)


async def test_a_model_with_only_a_small_part_of_the_run_is_last(desk):
    for model, small in {
        "a": [1, 0, 0],
        "b": [0, 0, 0],
        "whole": [1, 1, 1],
        "part": [1, 1],
    }.items():
        await desk.post(rewards(model, small, "small"))
        await desk.post(rewards(model, [0] * 9 if model in "ab" else [], "large"))
    found = table(desk)
    assert column(found, "tasks", 1) == [("a", 3), ("b", 3), ("whole", 3), ("part", None)]
    assert found["unranked"] == ["whole", "part"]


async def test_half_of_the_tasks_cannot_reverse_a_clear_verdict(desk):
    await desk.post(rewards("good", [0] + [1] * 19) + rewards("bad", [1] * 10 + [0] * 10))
    await desk.post(rewards("half", [0, 1] * 5))
    found = table(desk)
    assert desk.compare("good", "bad")["p_value"] < 0.05
    assert column(found) == [("good", 0.95), ("bad", 0.5), ("half", None)]
    assert found["warning_codes"][-1] == "would_reverse"


async def test_a_tie_on_the_shared_tasks_is_settled_by_the_others(desk):
    await desk.post(rewards("good", [1] * 20) + rewards("bad", [1] * 10 + [0] * 10))
    await desk.post(rewards("half", [0, 1] * 5))
    assert column(table(desk)) == [("good", 1), ("bad", 1), ("half", 0.5)]


@pytest.mark.parametrize("seed", range(12))
async def test_the_ranking_never_contradicts_a_verdict(desk, seed):
    rng = random.Random(seed)
    for model in "abcd":
        early, late, size = rng.random(), rng.random(), rng.choice([8, 30, 30, 45, 60, 60])
        await desk.post(rewards(model, [rng.random() < (early, late)[n > 29] for n in range(size)]))
    found = table(desk)
    ranked = [model for model in order(found) if model not in found["unranked"]]
    assert len(ranked) > 1
    for ahead, behind in itertools.combinations(ranked, 2):
        verdict = desk.compare(ahead, behind)
        assert verdict["difference"] >= 0 or verdict["p_value"] >= 0.05


@pytest.mark.parametrize(
    ("names", "lower"),
    [
        ("word_error_rate error_rate der DER wer_norm loss edit_distance cpWER val/loss", True),
        ("WordErrorRate PER mer ppl rmse false_alarm hallucination_score latency_ms", True),
        ("correct reward acc_norm macroF1 pass@1 rougeL judge_correct score rtfx utmos", False),
        ("answer_length order tokens_per_s wer_reward 1-wer neg_loss no_error verdict", None),
    ],
)
def test_a_name_tells_the_direction_or_nothing(names, lower):
    assert {name: lower_by_name(name) for name in names.split()} == dict.fromkeys(
        names.split(), lower
    )


async def refuser_and_steady(desk, name, steady, refuser):
    """The refuser refuses 4 of the 10 tasks."""
    fields = {"model": "refuser", "repeat": 0, "intent": "answer"}
    await desk.write(*(request(f"t{n}", **fields) for n in range(6)))
    await desk.write(
        *(request(f"t{n}", outcome="failed", refused=True, **fields) for n in range(6, 10))
    )
    await desk.post(rewards("steady", [steady] * 10, name=name))
    await desk.post(rewards("refuser", [refuser] * 6, name=name))


@pytest.mark.parametrize(
    ("name", "steady", "refuser", "counted"),
    [("der", 0.2, 0.3, 0.58), ("loss", 2, 3, 3), ("wer_norm", 20, 30, 30)],
)
async def test_a_refusal_is_no_better_than_any_answer(desk, name, steady, refuser, counted):
    await refuser_and_steady(desk, name, steady, refuser)
    assert dict(column(found := table(desk))) == pytest.approx(
        {"steady": steady, "refuser": counted}
    )
    assert order(found) == ["steady", "refuser"]


async def test_an_unknown_direction_names_no_winner_until_it_is_stated(desk):
    await refuser_and_steady(desk, "drift", 0.25, 0.5)
    found = table(desk)
    assert dict(column(found)) == {"steady": 0.25, "refuser": 0.5}
    assert found["columns"][0]["lower_is_better"] is None
    assert {top for _, top in column(found, "top")} == {True}
    assert (
        "--lower-is-better drift"
        in found["warnings"][found["warning_codes"].index("unknown_direction")]
    )
    assert "lower_is_better" not in desk.compare("steady", "refuser", None)

    lowest, highest = (
        table(desk, lower_is_better=["drift"]),
        table(desk, higher_is_better=["drift"]),
    )
    assert column(lowest) == [("steady", 0.25), ("refuser", pytest.approx(0.7))]
    assert column(highest) == [("refuser", pytest.approx(0.3)), ("steady", 0.25)]
    assert desk.stats()["table"]["warning_codes"] == found["warning_codes"]
    assert ask(desk, StatsQuery("r", lower_is_better=["drift"]))["table"] == lowest
    compared = ask(desk, CompareQuery("r", "refuser", None, "steady", lower_is_better=["drift"]))
    assert (compared["lower_is_better"], compared["mean"]) == (True, pytest.approx(0.7))


@pytest.mark.parametrize(
    ("stated", "said"),
    [
        ({"lower_is_better": ["drifd"]}, "Did you mean 'drift'"),
        ({"lower_is_better": ["drift"], "higher_is_better": ["drift"]}, "both"),
        ({"higher_is_better": ["corpus_slips"]}, "formula"),
    ],
)
async def test_a_direction_that_cannot_hold_is_refused(desk, stated, said):
    await desk.post([scored(drift=1, slips={"errors": 1, "of": 2})])
    with pytest.raises(BadRequest, match=said):
        table(desk, **stated)


@pytest.mark.parametrize(
    ("names", "headline"),
    [("answer_length correct", "correct"), ("cost drift", "drift"), ("chars der cost", "der")],
)
async def test_a_score_of_quality_leads(desk, names, headline):
    await desk.post([scored(**dict.fromkeys(names.split(), 1))])
    assert desk.stats()["headline"] == headline


def test_the_gateways_side_of_the_reports_loads_no_numpy():
    modules = "earpiece.reports.service, earpiece.reports.imports"
    code = f"import sys, {modules}; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
