"""A refused sample counts as wrong. One that could not be run, or was not sent, is only missing."""

import json

import pytest
from sacrebleu.metrics import BLEU, CHRF

from earpiece.errors import BadRequest
from earpiece.records import Choice
from earpiece.reports.imports import read_plan
from tests.reports.desk import request, scored

COUNTS = ("planned", "answered", "refused", "failed", "unsent")


def refusal(task, **fields):
    return request(task, outcome="failed", status=400, error="too_long", refused=True, **fields)


def outage(task, **fields):
    return request(task, outcome="failed", error="down", refused=False, **fields)


def heard(task, errors, words=10, **fields):
    return request(task, word_errors=errors, reference_words=words, **fields)


async def plan(desk, rows, replace=False, drop=()):
    body = json.dumps([{"model": "m", **row} for row in rows]).encode()
    await desk.write(*read_plan(body, "r", replace, list(drop), 64))


def fates(desk, model="m"):
    return tuple(desk.stats()["samples_by_model"][model][name] for name in COUNTS)


def entries(desk):
    return {one["agent_ref"]["name"]: one for one in desk.stats()["agent_metrics"]}


@pytest.mark.parametrize("repeat", [0, None])
async def test_a_model_does_not_win_by_refusing_the_hard_tasks(desk, repeat):
    for n in range(12):
        await desk.write(request(str(n), model="steady", repeat=repeat, latency_s=1))
        await desk.post([scored(str(n), model="steady", reward=n < 8)])
        if n < 6:
            await desk.write(request(str(n), model="quitter", repeat=repeat, latency_s=1))
            await desk.post([scored(str(n), model="quitter", reward=n < 5)])
        else:
            await desk.write(refusal(str(n), model="quitter", repeat=repeat, latency_s=0))
    quitter = entries(desk)["quitter"]
    assert quitter["mean_across_tasks/reward"] == quitter["pass@1/reward"] == pytest.approx(5 / 12)
    assert (quitter["mean/reward"], quitter["sample_count"]) == (pytest.approx(5 / 6), 6)
    assert quitter["mean_across_tasks/latency_s"] == 1
    assert desk.compare("steady", "quitter")["difference"] == pytest.approx(3 / 12)
    assert desk.stats()["samples"]["causes"] == {"400 too_long": 6}
    assert desk.stats()["warning_codes"] == ["refused"]
    assert [one["scores"] for one in desk.samples(flag=["refused"])] == [{"reward": 0}] * 6


async def test_a_refused_clip_has_all_its_words_deleted(desk):
    await desk.write(
        heard("a", 1), refusal("b", word_errors=30, reference_words=30), refusal("quiz")
    )
    await desk.write(outage("c", reference_words=99))
    entry = desk.agent()
    assert (entry["corpus_wer"], entry["mean_across_tasks/wer"]) == (31 / 40, pytest.approx(0.55))
    assert (entry["mean/wer"], fates(desk)) == (pytest.approx(0.1), (4, 1, 2, 1, 0))


@pytest.mark.parametrize(
    ("fields", "rate"),
    [
        ({"status": 400, "error": "context_length_exceeded", "tries": 1}, 30 / 40),
        ({"status": 400, "error": "BadRequestError", "tries": 1}, 30 / 40),
        ({"status": 400, "error": "audio_too_long"}, 30 / 40),
        ({"status": 400, "error": "invalid_audio"}, 0),
        ({"status": 429, "error": "insufficient_quota", "tries": 1}, 0),
        ({"status": 400, "error": "BadRequestError", "tries": 1, "refused": False}, 0),
    ],
)
async def test_a_record_that_does_not_say_whether_it_was_refused(desk, fields, rate):
    await desk.write(heard("a", 0), request("b", outcome="failed", **fields))
    await desk.write(heard("b", 0, 30, model="other"))
    assert entries(desk)["m"]["corpus_wer"] == rate


async def test_wrong_is_the_worst_of_each_kind_of_score_that_the_task_has(desk):
    await desk.write(*(refusal(task) for task in ("quiz", "clip")))
    rows = [
        scored("quiz", reward=-1, unparsed=0),
        scored("clip", my_wer=0.1, ratio={"errors": 1, "of": 5}),
    ]
    await desk.post([row | {"model": "other"} for row in rows])
    found = {one["task"]: one["scores"] for one in desk.samples(model=["m"])}
    assert found == {"quiz": {"reward": -1}, "clip": {"my_wer": 1, "ratio": 1}}
    assert (entries(desk)["m"]["corpus_ratio"], entries(desk)["m"]["sample_count"]) == (1, 0)


@pytest.mark.parametrize("metric", [BLEU(), CHRF()])
async def test_a_refused_translation_is_an_empty_one(desk, metric):
    texts = {"a": "the red fox runs over the hill", "b": "a blue jay sings in the old tree"}
    for model, task in [("m", "a"), ("other", "a"), ("other", "b")]:
        (counts,) = metric._extract_corpus_statistics([texts[task]], [[texts[task]]])
        await desk.post([scored(task, model=model, mt={"value": 100, "statistics": counts})])
    await desk.write(refusal("b"))
    expected = metric.corpus_score([texts["a"], ""], [list(texts.values())]).score
    assert entries(desk)["m"]["corpus_mt"] == pytest.approx(expected)


@pytest.mark.parametrize("repeat", [0, None])
async def test_tries_count_once_and_an_answer_ends_a_failure(desk, repeat):
    await desk.write(heard("a", 0, repeat=repeat))
    await desk.write(*(one(t, repeat=repeat) for one, t in 3 * [(refusal, "b"), (outage, "c")]))
    assert fates(desk) == (3, 1, 1, 1, 0)
    assert desk.stats()["samples"]["causes"] == {"400 too_long": 1, "502 down": 1}
    await desk.write(*(heard(task, 0, repeat=repeat) for task in "bc"))
    assert (fates(desk), desk.stats()["warnings"]) == ((3, 3, 0, 0, 0), [])


@pytest.mark.parametrize("repeat", [0, None])
async def test_a_refusal_stands_for_as_many_choices_as_a_reply_has(desk, repeat):
    await desk.write(heard("a", 0, choices=4 * (Choice(word_errors=0),), repeat=repeat))
    await desk.write(refusal("b", word_errors=10, reference_words=10, repeat=repeat))
    assert (fates(desk), desk.agent()["corpus_wer"]) == ((8, 4, 4, 0, 0), 0.5)


async def test_an_outage_in_some_repeats_of_a_hard_task_gains_nothing(desk):
    await desk.write(*(heard("easy", 0) for _ in range(3)), heard("hard", 10))
    await desk.write(outage("hard"), outage("hard"))
    assert (fates(desk), desk.agent()["corpus_wer"]) == ((6, 4, 0, 2, 0), pytest.approx(0.5))
    hard = desk.stats(tasks=True)["group_level_metrics"][1]
    assert (hard["expected_num_rollouts"], hard["missing_num_rollouts"]) == (3, 2)


async def test_a_rollout_whose_last_turn_is_refused_is_wrong(desk):
    await desk.write(request("a"), request("b", conversation="c"), refusal("next", continues="c"))
    await desk.post([scored("a", reward=1)])
    assert desk.agent()["mean_across_tasks/reward"] == 0.5


async def test_a_run_knows_every_planned_sample_and_its_latest_fate(desk):
    rows = [{"task": n, "subset": "dev"} for n in range(6)]
    await plan(desk, rows)
    assert (fates(desk), desk.stats()["agent_metrics"]) == ((6, 0, 0, 0, 6), [])
    await desk.write(heard("0", 0, repeat=0), outage("1", repeat=0))
    await plan(
        desk,
        [rows[2] | {"fate": "failed", "cause": "damaged_audio"}, rows[3] | {"fate": "refused"}],
    )
    await plan(desk, rows)
    found = desk.stats(by_subset=True)
    assert found["samples"]["causes"] == {"502 down": 1, "damaged_audio": 1, "refused": 1}
    assert (fates(desk), found["subset_level_metrics"][0]["corpus_wer"]) == ((6, 1, 1, 2, 2), 0.5)
    assert "lack 4 of its 6 samples (2 could not be run, 2 not sent)" in found["warnings"][1]
    listed = {
        one["task"]: (one["fate"], one.get("cause")) for one in desk.samples(flag=["unanswered"])
    }
    assert listed == {
        "1": ("failed", "502 down"),
        "2": ("failed", "damaged_audio"),
        "4": ("unsent", None),
        "5": ("unsent", None),
    }
    await desk.write(heard("2", 0, repeat=0))
    assert fates(desk) == (6, 2, 1, 1, 2)


async def test_a_plan_can_be_replaced_or_dropped(desk):
    await plan(desk, [{"task": task, "model": model} for task in "abc" for model in ("m", "typo")])
    await desk.write(heard("a", 0), outage("c"), outage("a", model="typo"))
    await plan(desk, [{"task": task} for task in "ab"], replace=True, drop=["typo"])
    assert (fates(desk), fates(desk, "typo")) == ((2, 1, 0, 0, 1), (0, 0, 0, 0, 0))


async def test_a_plan_gives_tasks_their_groups_and_answers(desk):
    await desk.write(*(heard(task, 1) for task in "abc"))
    await plan(desk, [{"task": task, "group": "one", "reference_digest": "x"} for task in "ab"])
    assert desk.agent()["group_count"] == 2
    first, second, third = desk.runs._held["r"].model("m").task_reference
    assert first == second != third == 0


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({}, "missing required field `task`"),
        ({"task": "a", "fate": "answered"}, "fate"),
        ({"task": "a", "repeats": 3}, "unknown field `repeats`"),
        ({"task": "a" * 65}, "max_label_length"),
    ],
)
async def test_a_bad_plan_is_refused(desk, row, cause):
    with pytest.raises(BadRequest, match=cause):
        await plan(desk, [row])
