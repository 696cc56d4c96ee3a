"""Corpus figures, their intervals and comparisons, with groups and subsets."""

import math
import random
from collections import defaultdict

import pytest
from sacrebleu.metrics import BLEU, CHRF
from scipy import stats

from earpiece.errors import BadRequest, NotFound
from tests.reports.desk import request, scored

RATES = {
    "wer": ("word_errors", "reference_words"),
    "wer_whisper": ("whisper_errors", "whisper_words"),
    "cer": ("char_errors", "reference_chars"),
}


def heard(task, errors, words, whisper=None, **fields):
    counts = [(errors, words), (errors if whisper is None else whisper, words), (errors, 4 * words)]
    for names, pair in zip(RATES.values(), counts, strict=True):
        fields |= dict(zip(names, pair, strict=True))
    return request(task, **fields)


def residuals(units):
    errors, words = map(sum, zip(*units.values(), strict=True))
    return errors / words, {u: (e - errors / words * n) / words for u, (e, n) in units.items()}


def with_se(figure, spread):
    se = math.sqrt(len(spread) / (len(spread) - 1) * sum(r * r for r in spread))
    return pytest.approx([figure, se], abs=1e-12)


def across_tasks(entry, field, figure=None):
    return [entry[figure or field], entry[f"se_across_tasks/{field}"]]


def gap(found):
    return [found["difference"], found["se"]]


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("field", ["wer", "wer_whisper", "mine"])
async def test_standard_errors_follow_the_formula(desk, field, grouped):
    rng, units = random.Random(1), {model: defaultdict(lambda: [0, 0]) for model in "ab"}
    for model, task, repeat in ((m, t, r) for m in "ab" for t in range(30) for r in range(2)):
        if (task, repeat) == (7, 1):
            continue
        words, errors = task % 9, rng.randrange(4)  # some references are empty
        group = f"g{task % 7}" if grouped and task > 2 else None
        if field == "mine":
            row = scored(f"t{task}", repeat, model=model, mine={"errors": errors, "of": words})
            await desk.post([row | {"group": group}])
        else:
            labels = {"model": model, "repeat": repeat, "group": group}
            await desk.write(heard(f"t{task}", errors, words, **labels))
        unit = units[model][group or task]
        unit[:] = unit[0] + errors, unit[1] + words
    (a, in_a), (b, in_b) = residuals(units["a"]), residuals(units["b"])
    entry = desk.stats()["agent_metrics"][0]
    assert across_tasks(entry, f"corpus_{field}") == with_se(a, in_a.values())
    assert entry.get("group_count") == (10 if grouped else None)
    found = desk.compare(field=f"corpus_{field}")
    assert gap(found) == with_se(a - b, [in_a[unit] - in_b[unit] for unit in in_a])
    assert (found["tasks"], found.get("groups")) == (30, entry.get("group_count"))


async def test_a_group_is_the_unit_of_a_means_interval_too(desk):
    rewards = {"x": [1, 1, 0], "y": [0, 0, 0], "z": [1, 1, 1]}
    for group, values in rewards.items():
        for n, reward in enumerate(values):
            await desk.write(request(f"{group}{n}", model="a", group=group))
            await desk.post([scored(f"{group}{n}", model="a", reward=reward)])
            await desk.post([scored(f"{group}{n}", model="b", reward=0)])
    means = [2 / 3, 0, 1]
    expected = pytest.approx([5 / 9, stats.sem(means)])
    entry = desk.stats()["agent_metrics"][0]
    assert across_tasks(entry, "reward", "mean_across_tasks/reward") == expected
    assert gap(desk.compare()) == expected
    assert desk.compare("b", "a")["groups"] == 3


async def test_one_group_gives_no_interval(desk):
    await desk.write(*(heard(t, 1, 5, model=m, group="all") for m in "ab" for t in "xy"))
    assert not [key for key in desk.stats()["agent_metrics"][0] if key.startswith("se_across")]
    assert "at least 2 groups" in desk.compare(field="corpus_wer")["warnings"][0]


async def test_a_corpus_comparison_uses_only_the_shared_tasks(desk):
    await desk.write(*(heard(t, e, 10, model="a") for t, e in {"x": 1, "y": 3, "z": 9}.items()))
    await desk.write(heard("y", 0, 10, model="b"), heard("x", 1, 10, model="b"))
    await desk.write(request("z", model="b"))
    found = desk.compare(field="corpus_wer")
    assert (found["tasks"], found["mean"], found["other_mean"]) == (2, 0.2, 0.05)
    assert found["warnings"] == [
        "1 task has a value on one side only, and no part in the comparison"
    ]


@pytest.mark.parametrize("field", ["wer", "wer_whisper", "corpus_wer", "corpus_wer_whisper"])
async def test_a_comparison_warns_when_the_normaliser_picks_the_winner(desk, field):
    for model, (ours, whispers) in {"a": (2, 2), "b": (3, 1), "c": (4, 4)}.items():
        await desk.write(*(heard(f"t{n}", ours, 20 + n, whispers, model=model) for n in range(3)))
    assert "disagree on the winner" in desk.compare(field=field)["warnings"][0]
    assert desk.compare("a", "c", field)["warnings"] == []


async def test_a_posted_rate_wins_for_its_sample(desk):
    await desk.write(*(heard(task, 1, 10) for task in "xyz"))
    await desk.post(
        [scored("x", wer_whisper=0.5), scored("y", wer_whisper={"errors": 0, "of": 20})]
    )
    entry = desk.agent()
    assert entry["mean/wer_whisper"] == pytest.approx((0.5 + 0 + 0.1) / 3)
    assert (entry["corpus_wer_whisper"], entry["corpus_wer"]) == (6 / 40, 0.1)


async def test_a_plain_number_replaces_a_ratio_and_leaves_the_corpus(desk):
    await desk.post([scored(task, mine={"errors": 1, "of": 4}) for task in "xy"])
    await desk.post([scored("y", mine=1)])
    assert (desk.agent()["mean/mine"], desk.agent()["corpus_mine"]) == (0.625, 0.25)
    assert desk.stats()["warnings"] == [
        "1 sample of m has mine as a plain number, without the counts that corpus_mine needs"
    ]
    await desk.post([scored("x", mine=0)])
    assert "corpus_mine" not in desk.agent()


@pytest.mark.parametrize("metric", [BLEU(), CHRF()], ids=["bleu", "chrf"])
@pytest.mark.parametrize(("count", "kept"), [(150, 0.8), (3, 0.3), (2, 0)])
async def test_bleu_and_chrf_equal_sacrebleu(desk, metric, count, kept):
    rng = random.Random(2)
    references = [" ".join(f"w{rng.randrange(99)}" for _ in range(9)) for _ in range(count)]
    replies = [
        " ".join(w if rng.random() < kept else "?" for w in text.split()[rng.randrange(3) :])
        for text in references
    ]
    counts = metric._extract_corpus_statistics(replies, [references])
    await desk.post(
        [
            scored(f"t{n}", s={"value": n, "statistics": own, "signature": "tok:13a"})
            for n, own in enumerate(counts)
        ]
    )
    entry, expected = desk.agent(), metric.corpus_score(replies, [references]).score
    assert entry["corpus_s"] == pytest.approx(expected, abs=1e-9)
    assert (entry["mean/s"], desk.stats()["signatures"]) == ((count - 1) / 2, {"s": "tok:13a"})
    if count > 100:
        others = (counts[:n] + counts[n + 1 :] for n in range(count))
        left_out = [metric._aggregate_and_compute(rest).score for rest in others]
        jackknife = stats.tstd(left_out) * (count - 1) / math.sqrt(count)
        assert entry["se_across_tasks/corpus_s"] == pytest.approx(jackknife, rel=0.02)


async def test_mixed_signatures_and_kinds(desk):
    bleu = {"value": 1, "statistics": [4, 4, 4, 3, 2, 1, 4, 3, 2, 1]}
    await desk.post(
        [scored(t, model="a", s=bleu | {"signature": t}) for t in ("tok:13a", "tok:zh")]
    )
    await desk.post([scored("tok:zh", model="b", s={"errors": 1, "of": 2})])
    assert (
        "different settings, which its figures mix: tok:13a; tok:zh" in desk.stats()["warnings"][0]
    )
    with pytest.raises(BadRequest, match="not of the same kind"):
        desk.compare(field="corpus_s")


async def test_a_subsets_entry_is_the_summary_of_that_subset_alone(desk):
    rng = random.Random(3)
    for n in range(60):
        subset, outcome = ("clean", "other")[n % 10 % 3 == 0], ("ok", "failed")[n % 13 == 5]
        fields = {"repeat": n // 10, "total_tokens": n, "group": f"g{n % 5}", "outcome": outcome}
        errors, rows = rng.randrange(5), [scored(f"t{n % 10}", n // 10, reward=n % 4)]
        for run in ("r", subset):
            await desk.write(heard(f"t{n % 10}", errors, 9, run=run, subset=subset, **fields))
            await desk.post(rows if outcome == "ok" else [], run)
    entries = desk.stats(by_subset=True)["subset_level_metrics"]
    assert [entry["subset"] for entry in entries] == ["clean", "other"]
    (average,) = desk.stats(by_subset=True)["subset_averages"]
    for key in ("corpus_wer", "mean/reward"):
        assert average[key] == pytest.approx((entries[0][key] + entries[1][key]) / 2)
    for entry in entries:
        alone = desk.agent(entry.pop("subset"))
        assert entry.pop("agent_ref") == alone.pop("agent_ref")
        assert entry == pytest.approx(alone)
    assert "subset_level_metrics" not in desk.stats()


async def test_posted_subsets_and_a_comparison_within_one(desk):
    for model, task, subset in (
        (m, t, s) for m in "ab" for t, s in zip("wxyz", "1122", strict=True)
    ):
        await desk.post(
            [scored(task, model=model, reward=model + subset == "a1") | {"subset": subset}]
        )
    await desk.post([scored("unlabelled", model="a", reward=1)])
    assert desk.stats(by_subset=True)["warnings"] == [
        "1 sample of a has no subset, and no part in any"
    ]
    assert [desk.compare(subset=name)["difference"] for name in "12"] == [1, 0]
    with pytest.raises(NotFound, match="no subset '3'"):
        desk.compare(subset="3")


@pytest.mark.parametrize(
    ("odd", "named"),
    [
        ({"t3": (200, 20)}, ["t3"]),
        ({"t3": (150, 20), "t9": (200, 20), "t4": (100, 20)}, ["t9", "t3", "t4"]),
        ({"t3": (200, 4000)}, None),  # long, and no worse than the rest
        ({"t3": (15, 20)}, None),
    ],
)
async def test_tasks_that_hold_most_of_the_errors_are_named(desk, odd, named):
    await desk.write(*(heard(f"t{n}", *odd.get(f"t{n}", (1, 20))) for n in range(40)))
    found = desk.stats()
    assert [where["task"] for where in found["warning_filters"]] == ([named] if named else [])
    if named:
        assert f"{', '.join(named)}. corpus_wer_whisper is" in found["warnings"][0]
        assert "0.0500 for the other tasks" in found["warnings"][0]


async def test_the_headline_is_the_figure_that_papers_report(desk):
    await desk.write(request(run="none", latency_s=1), heard("t", 1, 9, run="english"))
    await desk.write(request(run="old", word_errors=1, reference_words=9))
    chinese = {"whisper_errors": 1, "whisper_words": 1, "char_errors": 1, "reference_chars": 9}
    await desk.write(request(run="chinese", word_errors=1, reference_words=9, **chinese))
    await desk.post([scored(a=1, reward=0)], "rewards")
    found = [
        desk.stats(run).get("headline") for run in ("none", "english", "old", "chinese", "rewards")
    ]
    assert found == [None, "corpus_wer_whisper", "corpus_wer", "corpus_cer", "reward"]
