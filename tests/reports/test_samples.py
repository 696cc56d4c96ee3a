"""Which requests become which samples, and what is said about them."""

import random

import pytest

from earpiece.errors import NotFound
from earpiece.records import Planned, Record, Score, encode_entry
from earpiece.reports.cache import CachedRun
from earpiece.reports.columns.entries import StoredPlan, StoredRecord, StoredScore
from earpiece.reports.summary import summary
from tests.reports.desk import request, scored, strict_json

LATENCY = "mean/latency_s"


async def test_labels_win_and_the_latest_success_counts(desk):
    await desk.write(
        request(latency_s=1, seed=1),
        request(latency_s=2, seed=2, repeat=0),
        request(latency_s=3, repeat=7),
        request(latency_s=4, repeat=7, outcome="failed"),
    )
    stats = desk.stats()
    assert stats["repeats_from"] == "label"
    assert desk.by_repeat(LATENCY) == {0: 2, 7: 3}
    assert [stats["requests"][key] for key in ("total", "ok", "failed")] == [4, 3, 1]
    assert stats["warnings"] == [
        "1 answer of m has been replaced by a later one with the same task and repeat"
    ]


@pytest.mark.parametrize("base", [-5, 100, 2**62, 2**63 + 1])
async def test_a_seeds_rank_is_its_repeat(desk, base):
    await desk.write(
        *(request(task, seed=base + step, latency_s=step) for step in (9, 0, 1) for task in "ab"),
        request(None, model=None, outcome="failed"),
    )
    assert desk.stats()["repeats_from"] == "seed"
    assert desk.by_repeat(LATENCY) == {0: 0, 1: 1, 2: 9}


@pytest.mark.parametrize(
    "seeds",
    [
        [("m", "a", 1), ("m", "a", 1)],
        [("m", "a", 1), ("m", "b", 2)],
        [("m", "a", 1), ("other", "a", 2)],
        [("m", "a", 1), ("m", "a", 2), ("m", "a", None)],
    ],
)
async def test_seeds_that_do_not_tell_repeats_apart(desk, seeds):
    await desk.write(*(request(task, model=model, seed=seed) for model, task, seed in seeds))
    assert desk.stats()["repeats_from"] == "order"


@pytest.mark.parametrize(
    ("tries", "latencies"),
    [
        ([("ok", 0), ("failed", 0), ("ok", 0)], [0, 2]),
        ([("hung_up", 0), ("ok", 0), ("ok", 0)], [1, 2]),
        ([("hung_up", 0), ("ok", 0), ("ok", 1)], [2, 1]),
        ([("hung_up", 0), ("failed", 1), ("ok", 0), ("ok", 2)], [3, 2]),
        ([("hung_up", 0), ("ok", 0), ("failed", 0), ("ok", 1)], [1, 3]),
        ([("ok", 0), ("ok", 1)], [0, 1]),
    ],
)
async def test_order_and_the_sdks_retries(desk, tries, latencies):
    records = [
        request(outcome=outcome, client_retry=retry, latency_s=number)
        for number, (outcome, retry) in enumerate(tries)
    ]
    await desk.write(*reversed(records))
    assert desk.by_repeat(LATENCY) == dict(enumerate(latencies))


async def test_scores_join_by_labels_or_id_and_replace_only_their_own_name(desk):
    first, second = request(latency_s=1), request(latency_s=2)
    await desk.write(first, second)
    await desk.post([scored(reward=0, style=5), scored(repeat=1, reward=0), scored(reward=0.5)])
    await desk.post([{"request_id": second.request_id, "scores": {"reward": 1}}], run=None)
    assert desk.by_repeat("mean/reward") == {0: 0.5, 1: 1}
    assert desk.by_repeat("mean/style") == {0: 5, 1: None}
    await desk.post([scored(repeat=1, reward=0.25)])
    assert desk.by_repeat("mean/reward") == {0: 0.5, 1: 0.25}
    assert desk.stats()["warnings"] == []


async def test_a_score_that_is_read_before_its_request_waits_for_it(desk):
    late = request()
    await desk.write(Score(run="r", time=1, request_id=late.request_id, scores={"reward": 1}))
    assert desk.stats()["warnings"] == [
        "1 score row has a request_id that matches no request in this run"
    ]
    await desk.write(late)
    assert (desk.agent()["mean/reward"], desk.stats()["warnings"]) == (1, [])


async def test_totals_rates_and_percentiles(desk):
    common = {"audio_seconds": 10, "prompt_tokens": 2**24 + 1, "cost": 0.25}
    await desk.write(
        request("a", repeat=0, latency_s=1, word_errors=1, reference_words=2, **common),
        request("b", repeat=0, latency_s=2, word_errors=1, reference_words=8, **common),
        request("a", repeat=1, latency_s=3, word_errors=0, reference_words=2, **common),
        request("b", repeat=1, latency_s=4, word_errors=3, reference_words=0, **common),
        request("b", repeat=1, latency_s=99, outcome="failed", **common),
    )
    expected = {
        "total/prompt_tokens": 5 * (2**24 + 1),
        "total/cost": 1.25,
        "real_time_factor": 0.25,
        "p50/latency_s": 2.5,
        "p90/latency_s": 3.7,
        "count/wer": 3,
        "mean/wer": (1 / 2 + 1 / 8 + 0) / 3,
        "corpus_wer": 5 / 12,
        "mean_across_repeats/corpus_wer": (0.2 + 1.5) / 2,
    }
    agent = desk.agent()
    assert {key: agent[key] for key in expected} == pytest.approx(expected, rel=1e-12)
    assert desk.by_repeat("corpus_wer") == {0: 0.2, 1: 1.5}
    assert not [key for key in agent if "completion_tokens" in key or "@" in key]


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"outcome": "failed"}, "m is incomplete: its figures lack 1 of its 2 samples"),
        ({"empty": True}, "1 sample of m has an empty reply"),
        ({"finish_reason": "length"}, "1 sample of m has a reply that was cut by the length limit"),
        ({"repeat": 1}, "m has unequal repeats: they hold only 1 of its 2 tasks"),
        ({"joined": True}, "1 sample of m has a reply joined from chunks, but no sign"),
        ({"joined": True, "intent": "answer", "word_errors": 0, "reference_words": 3}, "joined"),
        ({"joined": True, "intent": "transcript"}, None),
        ({"unscored": True}, "1 sample of m has a reference but no error counts"),
        ({"changes": ("dropped:top_k", "converted:a>b")}, "never saw them: top_k (1 request)"),
        ({"changes": ("unchecked:over_limit",)}, "1 request has audio over the model's limit"),
        ({"joined": True, "task_type": "ASR"}, None),
        ({"joined": True, "word_errors": 0, "reference_words": 3}, None),
    ],
)
async def test_warnings(desk, fields, warning):
    await desk.write(request("fine"), request("odd", **fields))
    assert [warning in found for found in desk.stats()["warnings"]] == ([True] if warning else [])


async def test_scores_with_no_request_are_warned_of_only_beside_requests(desk):
    await desk.post([scored("typo", reward=1)])
    assert desk.stats()["warnings"] == []
    failed = request("lost", outcome="failed")
    await desk.write(request(latency_s=2), failed)
    await desk.post([{"request_id": failed.request_id, "scores": {"reward": 0}}])
    (unmatched,) = desk.stats()["warnings"]
    assert "2 samples of m have scores that match no request" in unmatched
    assert [desk.agent()[key] for key in ("mean/reward", LATENCY, "count/latency_s")] == [0.5, 2, 1]


async def test_one_model_and_a_run_of_failures(desk):
    await desk.write(
        request(model="a", outcome="failed", changes=("dropped:x",), audio_seconds=61, chunks=3),
        request(None, model=None, outcome="failed"),
    )
    stats = desk.stats(tasks=True)
    assert stats["agent_metrics"] == stats["group_level_metrics"] == []
    assert [stats["requests"][key] for key in ("total", "with_audio", "chunked")] == [2, 1, 1]
    await desk.write(request(model="b"))
    only = desk.stats(model="b")
    assert (only["requests"]["total"], only["requests"]["changes"], only["warnings"]) == (1, {}, [])
    with pytest.raises(NotFound, match=r"no model 'c'\. Use one of: a, b"):
        desk.stats(model="c")


@pytest.mark.filterwarnings("error::RuntimeWarning")
async def test_huge_scores_give_no_infinity(desk):
    values = {("a", "x"): 1.7e308, ("a", "y"): 1.7e308, ("b", "x"): -1.7e308, ("b", "y"): 1e-320}
    rows = [scored(t, r, model=m, reward=v) for (m, t), v in values.items() for r in (0, 1)]
    await desk.post(rows)
    a, b = desk.stats(tasks=True)["agent_metrics"]
    assert (a["mean/reward"], a["std/reward"]) == (1.7e308, 0)
    assert "ci_low_95_across_tasks/reward" not in b
    assert "difference" not in desk.compare()


def test_the_answer_does_not_depend_on_the_order_or_pages_of_reading():
    rng = random.Random(0)
    records = [
        request(f"t{rng.randrange(1500)}", time=rng.randrange(900), latency_s=rng.random())
        for _ in range(5000)
    ]
    scores = [
        Score(run="r", time=n, request_id=record.request_id, scores={"reward": rng.random()})
        for n, record in enumerate(records)
    ]
    entries, answers = [encode_entry(entry) for entry in records + scores], set()
    for page in (10_000, 2100):
        run = CachedRun("r")
        for start in range(0, len(entries), page):
            run.add(entries[start : start + page])
            next(summary(run, None, False))
        answers.add(b"".join(summary(run, None, True)))
        rng.shuffle(entries)
    (answer,) = answers
    tasks = {entry["task"]: entry for entry in strict_json(answer)["group_level_metrics"]}
    assert list(tasks) == sorted({record.task for record in records})
    last = [record.latency_s for record in records if record.task == list(tasks)[-1]]
    assert list(tasks.values())[-1][LATENCY] == pytest.approx(sum(last) / len(last))


async def test_only_the_latest_runs_stay_in_memory(desk):
    await desk.write(*(request(run=f"run-{n}", latency_s=n) for n in range(50)))
    for n in [*range(50), 0]:
        assert desk.agent(f"run-{n}")[LATENCY] == n
    assert len(desk.runs._held) == 33


def test_only_damaged_entries_are_left_out():
    run = CachedRun("r")
    entries = [request("a", cost=1), request("b", cost=float("inf"))]  # JSON has null for infinity
    run.add([b'{"kind":"later"}', *map(encode_entry, entries), b"\xff"])
    stats = strict_json(b"".join(summary(run, None, False)))
    assert (stats["requests"]["total"], stats["agent_metrics"][0]["total/cost"]) == (2, 1)
    assert stats["warnings"] == ["2 stored items have a form that this release cannot read"]


def test_reports_read_only_fields_that_are_stored():
    assert set(StoredRecord.__struct_fields__) <= set(Record.__struct_fields__)
    assert set(StoredScore.__struct_fields__) <= set(Score.__struct_fields__)
    assert set(StoredPlan.__struct_fields__) - {"request_id"} <= set(Planned.__struct_fields__)
