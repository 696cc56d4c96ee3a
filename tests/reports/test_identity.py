"""A sample is known by its model, settings, subset, task, repeat and choice."""

import time

import pytest

from earpiece.errors import BadRequest
from earpiece.records import Choice, Score
from tests.reports.desk import request, scored

COLD, HOT = {"temperature": 0}, {"temperature": 1.5}


def heard(task, errors, **fields):
    return request(task, word_errors=errors, reference_words=4, **fields)


def by_id(record, reward, **more):
    return {"request_id": record.request_id, "scores": {"reward": reward}, **more}


def figures(desk, key):
    return {one["agent_ref"]["name"]: one.get(key) for one in desk.stats()["agent_metrics"]}


def sizes(entry):
    return entry["sample_count"], entry["task_count"], entry["repeat_count"]


def four(task, **fields):
    choices = [Choice("stop", word_errors=n, conversation=f"{task}-{n}") for n in range(4)]
    return heard(task, 0, choices=tuple(choices), conversation=f"{task}-0", **fields)


@pytest.mark.parametrize(
    "labels", [[{}, {}], [{"repeat": 0}, {"repeat": 1}], [{"seed": 7}, {"seed": 9}]]
)
async def test_each_choice_is_a_sample(desk, labels):
    usage = {"prompt_tokens": 10, "completion_tokens": 8, "total_tokens": 18, "cost": 1}
    replies = [four(task, **usage, **own) for task in "ab" for own in labels]
    await desk.write(*replies)
    await desk.post([by_id(one, n < 3, choice=n) for one in replies for n in range(4)])
    found, entry = desk.stats(), desk.agent()
    assert (sizes(entry), found["requests"]["total"], found["warnings"]) == ((16, 2, 8), 4, [])
    assert (entry["mean/reward"], entry["pass@8/reward"], entry["corpus_wer"]) == (0.75, 1, 0.375)
    assert (entry["mean/completion_tokens"], entry["mean/total_tokens"]) == (2, 12)
    assert (entry["total/total_tokens"], entry["total/cost"]) == (72, 4)
    listed = desk.samples(task=["a"])[:4]
    assert [(one["choice"], one["word_errors"]) for one in listed] == [(n, n) for n in range(4)]
    assert [one["scores"]["reward"] for one in listed] == [1, 1, 1, 0]


async def test_a_cut_choice_marks_only_its_own_sample(desk):
    await desk.write(request(finish_reason="length", choices=(Choice("stop"), Choice("length"))))
    assert desk.stats()["requests"]["length_cut"] == 1
    assert [one["choice"] for one in desk.samples(flag=["length_cut"])] == [1]


async def test_scores_that_do_not_say_which_choice_are_refused(desk):
    await desk.write(reply := four("a"))
    with pytest.raises(BadRequest, match=r"row 2.*scored twice, with no 'choice'"):
        desk.read_scores([by_id(reply, 1, repeat=0), by_id(reply, 0, repeat=1)])
    with pytest.raises(BadRequest, match=r"has 4 choices.*no choice 4"):
        desk.read_scores([by_id(reply, 1, choice=4)])
    for _ in range(2):  # a client may send a batch again
        await desk.post([by_id(reply, 1)])
    with pytest.raises(BadRequest, match="scored twice"):
        desk.read_scores([by_id(reply, 0)])
    assert (desk.agent()["mean/reward"], desk.agent()["count/reward"]) == (1, 1)


async def test_labels_may_name_a_choice_and_a_column_of_options_does_not(desk):
    await desk.write(four("a", repeat=1))
    await desk.post([scored("a", 1, reward=n) | {"choice": n} for n in range(4)])
    assert [one["scores"]["reward"] for one in desk.samples()] == [0, 1, 2, 3]
    (block,) = desk.read_blocks(b"model,task,choice,reward\nm,q,B,1\n")
    assert (block.ignored, block.scores()[0].choice) == (["choice"], None)


async def test_each_choice_that_is_carried_on_is_a_rollout_of_the_prompts_task(desk):
    await desk.write(four("a"), four("b"))
    turns = [request(f"{t}{n}", continues=f"{t}-{n}") for t in "ab" for n in range(4)]
    await desk.write(*turns)
    await desk.post([by_id(turn, turn.task[1] == "2") for turn in turns])
    assert (sizes(desk.agent()), desk.agent()["pass@4/reward"]) == ((8, 2, 4), 1)
    assert desk.by_repeat("mean/reward") == {0: 0, 1: 0, 2: 1, 3: 0}


async def test_the_choices_of_a_further_turn_stay_with_its_task(desk):
    await desk.write(request("a", conversation="c"), turn := four("next", continues="c"))
    await desk.post([by_id(turn, n, choice=n) for n in range(4)])
    assert (sizes(desk.agent()), desk.agent()["mean/reward"]) == ((4, 1, 4), 1.5)


@pytest.mark.parametrize("repeat", [0, None])
async def test_subsets_may_number_their_tasks_alike(desk, repeat):
    for subset, errors in (("clean", 0), ("other", 4)):
        await desk.write(*(heard(task, errors, subset=subset, repeat=repeat) for task in "0123"))
    found = desk.stats(by_subset=True, tasks=True)
    assert (sizes(desk.agent()), desk.agent()["corpus_wer"]) == ((8, 8, 1), 0.5)
    assert [one["corpus_wer"] for one in found["subset_level_metrics"]] == [0, 1]
    assert [one["subset"] for one in found["group_level_metrics"][:2]] == ["clean", "other"]
    assert found["warnings"] == []
    assert [one["subset"] for one in desk.samples(task=["0"])] == ["clean", "other"]
    with pytest.raises(BadRequest, match="in several subsets"):
        desk.read_scores([scored("0", reward=1)])
    await desk.post(b"model,subset,task,reward\nm,clean,0,1\nm,other,0,0\n")
    assert [one["scores"]["reward"] for one in desk.samples(task=["0"])] == [1, 0]


async def test_a_score_can_give_its_request_a_subset(desk):
    await desk.write(*(asked := [request("0", repeat=0) for _ in "ab"]))
    await desk.post([by_id(asked[0], 1, subset="a"), by_id(asked[1], 0, subset="b")])
    assert (sizes(desk.agent()), desk.agent()["mean/reward"]) == ((2, 2, 1), 0.5)


@pytest.mark.parametrize("repeat", [0, None])
async def test_each_setting_has_its_own_entry(desk, repeat):
    for sampling, errors in ((COLD, 0), (HOT, 4), (None, 2)):
        for n in range(4):  # a limit that goes with the task is no setting
            limited = {"max_tokens": 10 + n, **(sampling or {})}
            await desk.write(heard(str(n), errors, sampling=limited, repeat=repeat))
    expected = {"m": 0.5, "m (temperature=0)": 0, "m (temperature=1.5)": 1}
    assert figures(desk, "corpus_wer") == expected
    found = desk.stats(model="m")
    assert [one["total"] for one in found["requests_by_model"].values()] == [4, 4, 4]
    assert desk.compare("m (temperature=1.5)", "m (temperature=0)", "wer")["difference"] == 1
    assert len(desk.samples(model=["m"])) == 12
    assert {one["word_errors"] for one in desk.samples(model=["m (temperature=1.5)"])} == {4}


async def test_ablated_audio_is_never_pooled_with_real_audio(desk):
    await desk.write(heard("a", 0), heard("b", 4, ablate="silence"))
    assert figures(desk, "corpus_wer") == {"m": 0, "m (ablate=silence)": 1}


async def test_a_failure_under_other_settings_splits_nothing(desk):
    await desk.write(request(sampling=HOT, outcome="failed", refused=True), request(sampling=COLD))
    assert figures(desk, "sample_count") == {"m": 1}


@pytest.mark.parametrize(
    "labels", [({"sampling": COLD}, {"sampling": HOT}), ({"subset": "a"}, {"subset": "b"})]
)
async def test_labels_that_fit_two_answers_mean_the_newest_before_the_score(desk, labels):
    for reward, own in enumerate(labels):
        await desk.write(request(time=time.time(), **own))
        await desk.post([scored(reward=reward)])
    assert [one["scores"]["reward"] for one in desk.samples()] == [0, 1]


async def test_scores_and_comparisons_must_say_which_setting(desk):
    await desk.write(request(sampling=COLD), request(sampling=HOT))
    with pytest.raises(BadRequest, match="under several settings"):
        desk.read_scores([scored(reward=1)])
    with pytest.raises(BadRequest, match=r"Give one of 'm \(temperature=0\)', 'm \(temp"):
        desk.compare("m", "m")
    expected = {"m (temperature=0)": 1, "m (temperature=1.5)": 0}
    await desk.post([scored(model=name, reward=reward) for name, reward in expected.items()])
    assert figures(desk, "mean/reward") == expected


@pytest.mark.parametrize("outcome", ["ok", "failed"])
@pytest.mark.parametrize("names_request", [True, False])
async def test_a_new_answer_is_unscored(desk, names_request, outcome):
    await desk.write(old := request(repeat=0, time=time.time(), outcome=outcome))
    await desk.post([by_id(old, 1) if names_request else scored(reward=1)])
    assert desk.agent()["mean/reward"] == 1
    await desk.write(request(repeat=0, time=time.time()))
    assert "mean/reward" not in desk.agent()
    await desk.post([scored(reward=0)])
    await desk.post([by_id(old, 1)])
    assert desk.agent()["mean/reward"] == 0


@pytest.mark.parametrize(
    "row",
    [
        *("m,Total,2", "m,average,0.67", "Total,,2", ",Summe:,2", "m,合计,2", "m Total,,2", ",,%"),
        *("m,All,2", "All,,2", "m,Overall,0.67", "m,all tasks,2", "m,Insgesamt,2"),
    ],
)
async def test_a_row_of_totals_or_units_is_left_out_and_named(desk, row):
    table = f"model,task,reward\nm,q1,1\nm,q2,0\nm,q3,1\n{row}\n".encode()
    (block,) = desk.read_blocks(table)
    assert [named.partition(":")[0] for named in block.left_out] == ["line 5"]
    await desk.post(table)
    assert (desk.agent()["sample_count"], desk.agent()["mean/reward"]) == (3, pytest.approx(2 / 3))


async def test_a_task_may_really_be_called_sum(desk):
    await desk.write(request("sum"))
    await desk.post(b"model,task,reward\nm,sum,1\n")
    await desk.post([scored("mean", reward=0)])
    assert desk.agent()["count/reward"] == 2


async def test_a_batch_gives_a_score_in_one_form(desk):
    with pytest.raises(BadRequest, match="plain number in others"):
        desk.read_scores([scored("a", mine={"errors": 1, "of": 4}), scored("b", mine=0.5)])


async def test_an_import_takes_a_reply_with_all_its_choices(desk):
    await desk.write(reply := four("digest", model="alias"))
    labels = {"model": "m", "task": "q", "request_id": reply.request_id, "imported": "gym"}
    await desk.write(
        *(Score(run="r", time=n, scores={}, repeat=n, choice=n, **labels) for n in (1, 3))
    )
    assert (sizes(desk.agent()), desk.agent()["corpus_wer"]) == ((2, 1, 2), 0.5)
    assert desk.stats()["warnings"] == []
