"""Runs that a harness made: rollouts, imported rows, and the warnings about them."""

import itertools

import pytest

from earpiece.records import Score
from earpiece.reports.queries import RunsQuery
from tests.reports.desk import request, scored, strict_json

_times = itertools.count()


def imported(task, repeat=0, joined=None, model="m", **scores):
    request_id = joined and joined.request_id
    labels = {"model": model, "task": task, "repeat": repeat, "request_id": request_id}
    return Score(run="r", time=next(_times), scores=scores, imported="gym", **labels)


def sizes(entry):
    return entry["sample_count"], entry["task_count"], entry["repeat_count"]


def rollout(task, name, **last):
    same = {"total_tokens": 10, "latency_s": 1, "audio_seconds": 5}
    return [
        request(task, conversation=f"{name}1", ttft_s=0.25, **same),
        request(f"{name}x", continues=f"{name}1", outcome="failed", latency_s=9),
        request(f"{name}x", continues=f"{name}1", conversation=f"{name}2", **same),
        request(f"{name}y", continues=f"{name}2", ttft_s=0.5, **same, **last),
    ]


async def test_a_rollout_is_one_sample_with_its_turns_summed(desk):
    first = rollout("t", "a", word_errors=1, reference_words=4, finish_reason="length")
    await desk.write(*first, *rollout("t", "b"))
    await desk.post([{"request_id": first[-1].request_id, "reward": 1}])
    found, entry = desk.stats(), desk.agent()
    assert (sizes(entry), found["requests"]["total"]) == ((2, 1, 2), 8)
    means = [entry[f"mean/{f}"] for f in ("total_tokens", "latency_s", "ttft_s", "audio_seconds")]
    assert means == [30, 3, 0.25, 5]
    assert (entry["corpus_wer"], entry["total/total_tokens"]) == (0.25, 60)
    assert desk.by_repeat("mean/reward") == {0: 1, 1: None}
    assert [where["flag"] for where in found["warning_filters"]] == ["length_cut"]


async def test_few_shot_prompts_stay_separate_tasks(desk):
    await desk.write(
        request("example", conversation="c"), *(request(t, continues="c") for t in "xy")
    )
    assert sizes(desk.agent()) == (3, 3, 1)


async def test_imported_rows_are_exactly_the_samples(desk):
    turns, lone, stray = rollout("digest", "a"), request("other", latency_s=7), request("stray")
    await desk.write(*turns, lone, stray, request("failed", outcome="failed"))
    rows = [imported("q1", 0, turns[2], reward=1), imported("q1", 1, lone, reward=0)]
    rows += [imported("q2", 0, reward=1), imported("q2", 1)]
    await desk.write(*rows)
    found = desk.stats(tasks=True)
    assert (sizes(desk.agent()), found["repeats_from"]) == ((4, 2, 2), "label")
    assert [entry["task"] for entry in found["group_level_metrics"]] == ["q1", "q2"]
    assert desk.by_repeat("mean/latency_s") == {0: 3, 1: 7}
    assert found["warnings"] == [
        "1 answer of m has no imported row, and no part in any mean",
        "2 samples of m have scores that match no request that succeeded; they count, without "
        "latency or tokens",
    ]
    for row in rows:
        row.time = next(_times)
    await desk.write(*rows)
    assert desk.stats(tasks=True) == found
    await desk.post([{"request_id": lone.request_id, "style": 5}])
    assert desk.by_repeat("mean/style") == {0: None, 1: 5}


async def test_a_request_follows_its_row_to_the_harnesss_model_name(desk):
    await desk.write(asked := request(model="alias", latency_s=2))
    await desk.write(imported("q", 0, asked, model="named", reward=1))
    entry = desk.agent()
    assert (entry["agent_ref"]["name"], entry["mean/latency_s"]) == ("named", 2)
    assert desk.stats()["warnings"] == []


async def test_an_import_needs_no_requests(desk):
    await desk.write(imported("a", reward=1), imported("b", reward=0))
    assert (sizes(desk.agent()), desk.stats()["warnings"]) == ((2, 2, 1), [])


async def test_repeats_with_no_fields_at_all(desk):
    await desk.write(imported("a", 0), imported("a", 1))
    assert desk.by_repeat("sample_count") == {0: 1, 1: 1}


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"finish_reason": "abort"}, "stopped, in whole or in part (finish_reason: abort)"),
        ({"finish_reason": "eos"}, None),
        ({"prompts": 4}, "1 sample of m has several prompts in one request"),
        ({"flags": ("loop",)}, "1 sample of m has a reply that is flagged as 'loop'"),
        ({"finish_reason": "length", "empty": True, "loglikelihood": True}, None),
        ({"sampling": {"temperature": 1.0, "top_k": 5}}, ": temperature (1, unset), top_k (5,"),
        ({"sampling": {"temperature": 1.0}, "outcome": "hung_up", "task": "fine"}, None),
        ({"joined": True, "route": "transcriptions"}, None),
        ({"joined": True, "upstream_route": "transcriptions"}, None),
        ({"joined": True, "task_type": "Multilingual-AST"}, None),
        ({"joined": True, "task_type": "unheard of"}, "joined from chunks"),
        (
            {"joined": True, "task_type": "QA", "word_errors": 0, "reference_words": 1},
            "joined from",
        ),
    ],
)
async def test_warnings(desk, fields, warning):
    await desk.write(request("fine"), request(**{"task": "odd", **fields}))
    assert [warning in found for found in desk.stats()["warnings"]] == ([True] if warning else [])


async def test_a_posted_error_rate_shows_that_joining_was_right(desk):
    await desk.write(request(joined=True))
    await desk.post([scored(answer=1)])
    assert len(desk.stats()["warnings"]) == 1
    await desk.post([scored(harness_wer=0.1)])
    assert desk.stats()["warnings"] == []


async def test_sampling_may_differ_between_models_and_in_how_it_is_written(desk):
    await desk.write(
        request("x", model="a", sampling={"temperature": 0, "top_p": 1}),
        request("y", model="a", sampling={"top_p": 1.0, "temperature": 0.0}),
        request("x", model="b", sampling={"temperature": 1}),
    )
    assert desk.stats()["warnings"] == []


async def test_a_score_on_few_of_the_tasks_says_so(desk):
    await desk.write(*(request(f"t{n}") for n in range(40)))
    await desk.post([scored(f"t{n}", reward=1) for n in range(5)])
    found = desk.stats()
    assert desk.agent()["count_across_tasks/reward"] == 5
    assert found["warnings"][0].startswith("only 5 of the 40 tasks of m have reward")
    assert found["warning_filters"] == [{"model": "m", "flag": "unscored", "field": "reward"}]


async def test_counts_by_model(desk):
    await desk.write(
        request(model="a", flags=("loop",), changes=("dropped:top_k",)),
        request(model="b", flags=("loop",), fallback_from="a"),
        request(model="b", outcome="failed", error="upstream_error"),
    )
    found = desk.stats()
    a, b = found["requests_by_model"].values()
    assert (found["requests"]["flags"], a["changes"]) == ({"loop": 2}, {"dropped:top_k": 1})
    assert (b["fallbacks"], b["errors"], b["changes"]) == ({"a": 1}, {"502 upstream_error": 1}, {})


async def test_an_ablated_run_is_marked_wherever_it_is_shown(desk):
    await desk.write(*(request(t, latency_s=1, audio_seconds=1) for t in "xy"))
    await desk.write(*(request(t, latency_s=1, run="deaf", ablate="noise") for t in "xy"))
    assert (desk.stats()["ablated"], desk.stats("deaf")["ablated"]) == ([], ["noise"])
    assert desk.stats("deaf")["warnings"][0].startswith("ablated: 2 requests have noise in place")
    found = desk.compare(None, None, "latency_s", "deaf")
    assert "between m in r and m in deaf (ablated: noise)" in found["verdict"]
    runs = strict_json(b"".join(RunsQuery().answer(desk.runs)))["runs"]
    assert {entry["run"]: entry.get("ablated") for entry in runs} == {"r": None, "deaf": ["noise"]}
    await desk.write(request("z", ablate="silence"))
    assert "and 2 requests have the real audio" in desk.stats()["warnings"][0]
