"""Which figure leads and who is ahead: one table, and the comparisons that agree with it."""

import itertools
import json
import random

import pytest

from earpiece.errors import BadRequest
from earpiece.records import reference_digest
from earpiece.reports.comparison import read_together
from earpiece.reports.queries import CompareQuery, StatsQuery, TableQuery
from earpiece.scoring.error_rates import count_errors
from earpiece.scoring.writing import writing_of
from tests.reports.desk import request, scored

ENGLISH = ("that will be twenty five dollars", "That will be $25.")
CHINESE = ("我们 今天 去 公园 看 花", "我们今天去公园看草。")
VIETNAMESE = ("má tôi bán cá ở chợ", "ma tối bạn cà ơ chờ")
HINDI = ("वह दिल की बात कहती है", "वह दाल का बात कहता हो")


def ask(desk, query):
    return json.loads(b"".join(query.answer(desk.runs)))


def table(desk, field=None, run="r", **choices):
    return ask(desk, TableQuery(run, field, **choices))


def column(found, key="value", at=0):
    return [(row["model"], (row["cells"][at] or {}).get(key)) for row in found["rows"]]


def said(task, reference, reply, language=None, old=False, **fields):
    fields |= count_errors(reference, reply, language)._asdict()
    if not old:
        fields |= {
            "writing": writing_of(reference),
            "reference_digest": reference_digest(reference),
        }
    return request(task, language=language, **fields)


def rewards(model, values, subset=None, name="reward"):
    return [
        scored(f"t{n}", model=model, **{name: value}) | {"subset": subset}
        for n, value in enumerate(values)
        if value is not None
    ]


STEADY = [1] * 6 + [1, 1, 0, 0, 0, 0]
EASY = [1, 1, 1, 1, 1, 0]


async def test_a_model_does_not_win_by_running_only_the_easy_tasks(desk):
    await desk.post(rewards("steady", STEADY) + rewards("quitter", EASY))
    found = table(desk)
    assert found["columns"] == [
        {"name": "all", "field": "reward", "lower_is_better": False, "average": False}
        | {"label": "Reward"}
    ]
    assert column(found) == [("steady", 1), ("quitter", pytest.approx(5 / 6))]
    assert column(found, "tasks") == [("steady", 6), ("quitter", 6)]
    assert found["incomplete"] == ["quitter"]
    assert found["warnings"] == [
        "quitter is incomplete: it has no score for 6 of the 12 tasks",
        "the figures rest on the 6 tasks that the models share",
    ]
    assert desk.stats()["table"] == found
    assert desk.stats()["agent_metrics"][1]["mean/reward"] == pytest.approx(8 / 12)
    steady = ask(desk, StatsQuery("r", shared=True))["agent_metrics"][1]
    assert (steady["mean_across_tasks/reward"], steady["count_across_tasks/reward"]) == (1, 6)


@pytest.mark.parametrize(
    ("refused", "values", "tasks", "incomplete"),
    [(True, [8 / 12, 5 / 12], 12, []), (False, [1, 5 / 6], 6, ["quitter"])],
)
async def test_a_refusal_is_wrong_and_an_outage_is_no_mark(
    desk, refused, values, tasks, incomplete
):
    fields = {"model": "quitter", "repeat": 0, "intent": "answer"}
    await desk.write(*(request(f"t{n}", **fields) for n in range(6)))
    failures = (request(f"t{n}", outcome="failed", refused=refused, **fields) for n in range(6, 12))
    await desk.write(*failures)
    await desk.post(rewards("steady", STEADY) + rewards("quitter", EASY))
    found = table(desk)
    assert column(found) == list(
        zip(["steady", "quitter"], map(pytest.approx, values), strict=True)
    )
    assert column(found, "failed") == [("steady", 0), ("quitter", 6)]
    assert (found["rows"][0]["cells"][0]["tasks"], found["incomplete"]) == (tasks, incomplete)


async def test_repeating_the_easy_tasks_gains_nothing_in_a_corpus_rate(desk):
    easy, hard = ("red fox", "red fox"), ("blue jay", "a b")
    for model, repeats in {"once": 1, "often": 5}.items():
        await desk.write(said("hard", *hard, model=model))
        await desk.write(*(said("easy", *easy, model=model) for _ in range(repeats)))
    assert column(table(desk)) == [("often", 0.5), ("once", 0.5)]
    assert desk.compare("once", "often", None)["difference"] == 0
    assert ask(desk, StatsQuery("r", shared=True))["agent_metrics"][0]["corpus_wer_whisper"] == 0.5


async def test_a_model_with_no_task_in_common_takes_none_from_the_others(desk):
    await desk.write(request(model="typo", outcome="failed", intent="answer"))
    await desk.post(rewards("a", [0, 1]) + rewards("b", [1, 1]))
    await desk.post(rewards("other", [None, None, 1, 1, 1]))
    found = table(desk)
    assert column(found) == [("b", 1), ("a", 0.5), ("other", None), ("typo", None)]
    assert found["warnings"][-1].endswith("as for the others: other")


async def test_subsets_have_columns_and_each_shared_field_an_average(desk):
    for model, (small, large) in {"a": (8, 14), "b": (2, 24)}.items():
        await desk.post(rewards(model, [n < small for n in range(10)], "small"))
        await desk.post(rewards(model, [n < large for n in range(40)], "large"))
        await desk.write(*(said(f"t{n}", *CHINESE, model=model, subset="zh") for n in range(3)))
    found = table(desk)
    assert [(one["name"], one["field"], one["average"]) for one in found["columns"]] == [
        ("large", "reward", False),
        ("small", "reward", False),
        ("zh", "corpus_cer", False),
        ("average", "reward", True),
    ]
    assert [one["lower_is_better"] for one in found["columns"]] == [False, False, True, False]
    large, small, _, mean = found["rows"][0]["cells"]
    assert (mean["value"], mean["tasks"]) == (pytest.approx((0.8 + 0.35) / 2), 50)
    assert mean["ci_low_95"] > (large["ci_low_95"] + small["ci_low_95"]) / 2
    assert mean["value"] < mean["ci_high_95"] < (large["ci_high_95"] + small["ci_high_95"]) / 2
    assert column(table(desk, "reward"), at=2) == [("a", None), ("b", None)]
    assert desk.compare()["difference"] == pytest.approx(-4 / 50)
    assert "the other sign: 0.1750" in desk.compare()["verdict"]
    assert desk.compare(field=None, subset="zh")["field"] == "corpus_cer"
    with pytest.raises(BadRequest, match="Did you mean 'reward'"):
        table(desk, "rewrd")


async def test_leaving_out_a_hard_subset_neither_wins_nor_loses(desk):
    for model, easy in {"best": [1, 1, 1], "skips": [1, 1, 0], "worst": [1, 0, 0]}.items():
        await desk.post(rewards(model, easy, "easy"))
        await desk.post(rewards(model, [0, 0, 0], "hard") if model != "skips" else [])
    found = table(desk)
    assert column(found, at=2) == [("best", 0.5), ("skips", None), ("worst", pytest.approx(1 / 6))]
    assert found["incomplete"] == ["skips"]


@pytest.mark.parametrize("seed", range(8))
async def test_a_model_that_is_better_on_no_task_never_ranks_higher(desk, seed):
    rng, fields = random.Random(seed), ["reward", "judge" if seed % 2 else "reward", "reward"]
    names = rng.sample("abcd", 4)
    for subset, field in zip("xyz", fields, strict=True):
        values = [rng.random() for _ in range(12)]
        for name in names:
            values = [value - rng.random() / 9 for value in values]
            kept = [None if n > 1 and rng.random() < 0.3 else v for n, v in enumerate(values)]
            await desk.post(rewards(name, kept, subset, field))
    found = table(desk)
    assert [row["model"] for row in found["rows"]] == names
    for at in range(len(found["columns"])):
        assert len({tasks for _, tasks in column(found, "tasks", at)}) == 1


async def test_top_and_verdicts_are_corrected_for_the_number_of_models(desk):
    best, near = [1] * 60, [0] * 7 + [1] * 53
    await desk.post(rewards("best", best) + rewards("near", near) + rewards("far", [0, 1] * 30))
    assert 0.0125 < desk.compare("best", "near")["p_value"] < 0.05
    assert column(table(desk), "top") == [("best", True), ("near", False), ("far", False)]
    await desk.post([row for name in "xyz" for row in rewards(name, [0] + [1] * 59)])
    assert [model for model, top in column(table(desk), "top") if not top] == ["far"]

    alone = [desk.compare("best", other) for other in ["near", "far", *"xyz"]]
    together = read_together(alone)
    assert together[0]["p_value_holm"] == pytest.approx(4 * alone[0]["p_value"])
    assert [found["verdict"].startswith("No clear") for found in alone[:2]] == [False, False]
    assert [found["verdict"].startswith("No clear") for found in together[:2]] == [True, False]


async def test_one_task_has_no_interval_and_no_scores_have_no_column(desk):
    await desk.post(rewards("a", [1]))
    await desk.write(request(run="bare", latency_s=1))
    cell = {"value": 1, "ci_low_95": None, "ci_high_95": None, "tasks": 1, "failed": 0, "top": True}
    assert table(desk)["rows"] == [{"model": "a", "cells": [cell]}]
    assert table(desk, run="bare")["rows"] == [{"model": "m", "cells": []}]
    assert column(table(desk, "latency_s", "bare")) == [("m", 1)]


@pytest.mark.parametrize(
    ("texts", "language", "field", "value"),
    [
        ([ENGLISH], None, "wer_whisper", 0),
        ([ENGLISH, ("red fox", "red fox")], "en-GB", "wer_whisper", 0),
        ([ENGLISH] * 99 + [("Beyoncé", "Beyonce")], None, "wer_whisper", 0),
        ([VIETNAMESE], None, "wer", 1),
        ([VIETNAMESE], "vi", "wer", 1),
        ([HINDI], "hi", "wer", 4 / 6),
        ([HINDI], None, "wer", 4 / 6),
        ([("um acht", "acht"), ("das ist schön", "das ist schon")], None, "wer", 2 / 5),
        ([("er war um die Ecke", "er war die Ecke")], None, "wer", 1 / 5),
        ([("er war da", "er war um da"), ("la casa", "la casá")], None, "wer", 2 / 5),
        ([("um okay", "okay"), ("thank you", "thank you")], None, "wer_whisper", 0),
        ([CHINESE], "zh", "cer", 1 / 9),
        ([CHINESE], None, "cer", 1 / 9),
        ([CHINESE, ("ok", "ok")], "cmn_hans_cn", "cer", 1 / 11),
        ([ENGLISH, CHINESE], None, "mixed_error_rate", 1 / 13),
        ([ENGLISH, ENGLISH, VIETNAMESE], None, "mixed_error_rate", 6 / 14),
    ],
)
async def test_the_measure_suits_the_language_and_script(desk, texts, language, field, value):
    for run, order in {"r": texts, "reversed": texts[::-1]}.items():
        for model, (n, pair) in itertools.product("ab", enumerate(order)):
            await desk.write(said(f"t{n}", *pair, language, model=model, run=run))
        stats = desk.stats(run)
        assert stats["headline"] == stats["table"]["columns"][0]["field"] == f"corpus_{field}"
        assert stats["agent_metrics"][0][stats["headline"]] == pytest.approx(value)
        assert column(stats["table"])[0][1] == pytest.approx(value)
    found = desk.compare(field=None)
    assert (found["field"], found["mean"]) == (f"corpus_{field}", pytest.approx(value))


async def test_each_subset_has_its_own_measure_and_whispers_figure_stays(desk):
    texts = {"en": ENGLISH, "vi": VIETNAMESE, "zh": CHINESE}
    await desk.write(*(said("0", *pair, subset=name) for name, pair in texts.items()))
    await desk.write(said("1", "route 66", "Route sixty-six", subset="en"))
    found = table(desk)
    fields = [one["field"] for one in found["columns"]]
    assert fields == ["corpus_wer_whisper", "corpus_wer", "corpus_cer"]
    assert [cell["value"] for cell in found["rows"][0]["cells"]] == pytest.approx([0, 1, 1 / 9])
    assert table(desk, "corpus_wer_whisper")["rows"][0]["cells"][1]["value"] == 0


@pytest.mark.parametrize(
    ("pair", "language", "field"),
    [
        (ENGLISH, None, "wer_whisper"),
        (("twenty five dollars", "$25"), None, "wer_whisper"),
        (CHINESE, None, "cer"),
        (("สวัสดีครับ", "สวัสดี"), None, "cer"),
        (HINDI, "hi", "wer"),
        (("मैं आज बाज़ार जा रहा हूँ और किताबें खरीदूँगा", "मैं"), None, "wer"),
    ],
)
async def test_records_that_lack_their_writing_are_read_by_their_counts(
    desk, pair, language, field
):
    await desk.write(said("t", *pair, language, old=True))
    assert desk.stats()["headline"] == f"corpus_{field}"


async def clips(desk, run, audio, texts="abcdef", **fields):
    for n, (clip, text) in enumerate(zip(audio, texts, strict=True)):
        await desk.write(said(str(n), text, "a", run=run, audio_digest=clip, **fields))


def across(desk, other, **choices):
    return ask(desk, CompareQuery("r", other_run=other, **choices))


async def test_tasks_pair_only_with_the_same_audio_and_answer(desk):
    await clips(desk, "r", "123456")
    await clips(desk, "noisy", "uvwxyz")
    await clips(desk, "unrelated", "uvwxyz", "ghijkl")
    await clips(desk, "swapped", "213456", "abcdex")
    await clips(desk, "unknown", [None] * 6, old=True, subset="dev")
    with pytest.raises(BadRequest, match=r"the audio differs in 6.*--different-audio"):
        across(desk, "noisy")
    assert across(desk, "noisy", different_audio=True)["tasks"] == 6
    with pytest.raises(BadRequest, match="the right answer differs in 6"):
        across(desk, "unrelated", different_audio=True)
    assert across(desk, "unknown")["tasks"] == 6
    found = across(desk, "swapped")
    assert found["tasks"] == 3
    assert found["warnings"] == [
        "1 task has another right answer on each side, and no part in the comparison",
        "2 tasks have other audio on each side, and no part in the comparison",
    ]


async def test_the_table_leaves_out_tasks_whose_audio_differs(desk):
    await clips(desk, "r", "123456", model="a")
    await clips(desk, "r", "1234yz", model="b")
    assert column(table(desk), "tasks") == [("a", 4), ("b", 4)]
    assert "2 tasks have other audio" in table(desk)["warnings"][-1]
    assert column(table(desk, different_audio=True), "tasks") == [("a", 6), ("b", 6)]


async def test_other_settings_are_named_beside_the_verdict(desk):
    await clips(desk, "r", "123456", sampling={"temperature": 0.3, "top_p": 1}, prompt_digest="p")
    await clips(desk, "other", "123456", sampling={"top_p": 1}, prompt_digest="q")
    assert across(desk, "other")["verdict"].endswith(
        "The sides also differ in temperature (0.3 against not set), the prompt of 6 tasks."
    )


async def test_bleu_with_other_settings_is_neither_compared_nor_ranked(desk):
    bleu = {"value": 1, "statistics": [4, 4, 4, 3, 2, 1, 4, 3, 2, 1]}
    signatures = {"a": "tok:zh|version:2.4", "b": "tok:zh|version:2.5", "c": "tok:13a|version:2.5"}
    await desk.post([scored(model=m, bleu=bleu | {"signature": s}) for m, s in signatures.items()])
    assert column(table(desk), "tasks") == [("a", 1), ("b", 1), ("c", None)]
    with pytest.raises(BadRequest, match=r"not of the same kind.*tok:13a"):
        desk.compare("a", "c", None)
