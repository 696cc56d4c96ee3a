"""Any mix of requests and scores gives the samples that a plain reading of the rules gives."""

from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earpiece.errors import BadRequest
from earpiece.records import Choice, Planned, Score, encode_entry
from earpiece.reports.cache import CachedRun
from earpiece.reports.comparison import comparison
from earpiece.reports.listing.rows import FATES, ListRows
from earpiece.reports.summary import summary
from tests.reports.desk import request, strict_json

models, tasks, small = st.sampled_from("ab"), st.sampled_from("xyz"), st.integers(0, 2)


@st.composite
def runs(draw):
    seeds, repeats = (draw(st.sampled_from([st.none(), small, st.none() | small])) for _ in "ab")
    made = st.builds(
        request,
        tasks | st.none(),
        model=models,
        outcome=st.sampled_from(["ok", "ok", "failed", "hung_up"]),
        seed=seeds,
        repeat=repeats,
        latency_s=st.none() | small,
        audio_seconds=st.none() | small,
    )
    records = draw(st.lists(made, max_size=12))
    labels = st.fixed_dictionaries({"model": models, "task": tasks, "repeat": small})
    ids = st.sampled_from([{"request_id": id_} for id_ in ["?", *(r.request_id for r in records)]])
    values = st.dictionaries(st.sampled_from(["reward", "style"]), small, min_size=1)
    rows = draw(st.lists(st.tuples(labels | ids, values), max_size=8))
    return records, [Score(run="r", time=n, scores=v, **to) for n, (to, v) in enumerate(rows)]


def repeats_by_id(records, rule, scored):
    found, answers = {}, Counter()
    for record in records:
        if rule == "label":
            found[record.request_id] = record.repeat or 0
        elif rule == "seed":
            seeds = sorted({other.seed for other in records if other.model == record.model})
            found[record.request_id] = seeds.index(record.seed)
        elif record.outcome == "ok" or record.request_id in scored:
            found[record.request_id] = answers[record.model, record.task]
            answers[record.model, record.task] += 1
    return found


def expected_samples(records, scores, rule):
    records = [record for record in records if record.task]
    repeats = repeats_by_id(records, rule, {score.request_id for score in scores})
    samples, counted = defaultdict(dict), {}
    keys = {r.request_id: (r.model, r.task, repeats.get(r.request_id)) for r in records}
    for record in records:
        if record.outcome == "ok":
            samples[keys[record.request_id]] = {"latency_s": record.latency_s}
            counted[keys[record.request_id]] = record.request_id
    for score in scores:
        key = keys.get(score.request_id, (score.model, score.task, score.repeat))
        is_current = score.request_id in (None, counted.get(key, score.request_id))
        if key[2] is not None and is_current:
            samples[key].update(score.scores)
    return samples


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=200)
@given(runs())
def test_each_tasks_samples(entries):
    records, scores = entries
    run = CachedRun("r")
    run.columns.add([encode_entry(entry) for entry in reversed(records + scores)])
    stats = strict_json(b"".join(summary(run, None, with_tasks=True)))
    by_task = defaultdict(list)
    for key, fields in expected_samples(records, scores, stats["repeats_from"]).items():
        by_task[key[:2]].append(fields)
    found = {(e["agent_ref"]["name"], e["task"]): e for e in stats["group_level_metrics"]}
    assert list(found) == sorted(by_task)
    for key, samples in by_task.items():
        assert found[key]["num_rollouts"] == len(samples)
        for field in ("latency_s", "reward", "style"):
            values = [sample[field] for sample in samples if sample.get(field) is not None]
            mean = sum(values) / len(values) if values else None
            assert found[key].get(f"mean/{field}") == mean
    if len(run.columns.models) < 2:
        return
    if any(record.latency_s is not None for record in records):
        shared = [t for t in "xyz" if all("mean/latency_s" in found.get((m, t), ()) for m in "ab")]
        assert comparison(run, "a", run, "b", "latency_s")["tasks"] == len(shared)
    else:
        with pytest.raises(BadRequest, match="has no field 'latency_s'"):
            comparison(run, "a", run, "b", "latency_s")


@st.composite
def tangled_runs(draw):
    """Choices, turns, subsets, settings, refusals and a plan, all at once."""
    subsets, digests = st.sampled_from([None, "s", "t"]), st.sampled_from([None, "c", "d"])
    choice = st.builds(Choice, word_errors=small, conversation=digests)
    common = {
        "model": models,
        "subset": subsets,
        "repeat": draw(st.sampled_from([st.none(), small])),
        "sampling": st.sampled_from([None, {"temperature": 1}]),
        "continues": st.none() | digests,
        "word_errors": st.just(2),
        "reference_words": st.just(2),
    }
    choices = st.just(()) | st.tuples(choice, choice)
    answer = st.builds(request, tasks, choices=choices, conversation=digests, **common)
    failure = st.builds(request, tasks, outcome=st.just("failed"), refused=st.booleans(), **common)
    records = draw(st.lists(answer | failure, min_size=1, max_size=10))
    labels = st.fixed_dictionaries(
        {"model": models, "task": tasks, "repeat": small, "subset": subsets}
    )
    ids = st.sampled_from([{"request_id": record.request_id} for record in records])
    times = st.sampled_from([record.time + 1e-5 for record in records])
    rows = draw(st.lists(st.tuples(labels | ids, st.none() | small, times), max_size=6))
    plan = draw(st.lists(st.tuples(labels, st.sampled_from(FATES[1:])), max_size=5))
    return [
        *records,
        *(Score(run="r", time=at, scores={"reward": 1}, choice=n, **to) for to, n, at in rows),
        *(Planned(run="r", time=n, fate=fate, **to) for n, (to, fate) in enumerate(plan)),
    ]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=150)
@given(tangled_runs())
def test_the_list_has_each_sample_that_the_summary_counts(entries):
    run = CachedRun("r")
    run.columns.add([encode_entry(entry) for entry in entries])
    stats = strict_json(b"".join(summary(run, None, with_tasks=True, by_subset=True)))
    requests = [entry for entry in entries if not isinstance(entry, Score | Planned)]
    assert stats["requests"]["total"] == len(requests)
    rows = ListRows(run)
    listed = [rows.labels(row) for row in range(len(rows))]
    identity = "fate", "model", "subset", "task", "repeat"
    distinct = {tuple(map(labels.get, identity)) for labels in listed}  # a rollout has a row a turn
    fates = Counter(fate for fate, *_ in distinct)
    assert [fates[fate] for fate in FATES] == [stats["samples"][fate] for fate in FATES]
