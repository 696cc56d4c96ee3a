import json

import pytest

from earpiece.errors import BadRequest, TooLarge
from tests.reports.desk import request, scored

CLEAN = [("r", "m", "7", 1, {"reward": 0.5, "right": 1})]


@pytest.mark.parametrize(
    "body",
    [
        '{"Model": "m", "TASK": 7, "repeat": "1", "Scores": {"reward": " 0.5", "right": true}}',
        '{"model": "m", "task": 7.0, "repeat": 1.0, "reward": 0.5, "right": "TRUE", "none": null}',
        "model,task,repeat,reward,right,none\nm,7,1,0.5,True,",
        "Model;Task;Repeat;Reward;Right\nm;7;1;0,5;1",
        "model,task,repeat,scores.reward,scores.right\nm,7,1,5e-1,yes",
        'model,task,repeat,scores\nm,7,1,"{""reward"": 0.5, ""right"": 1}"',
    ],
)
async def test_rows_as_people_save_them(desk, body):
    found = desk.read_scores(body.encode())
    assert [(s.run, s.model, s.task, s.repeat, s.scores) for s in found] == CLEAN


async def test_the_query_sets_the_run_over_the_rows_own(desk):
    rows = [{**scored(reward=1), "run": "own"}, scored(reward=1)]
    assert [score.run for score in desk.read_scores(rows, run=None)] == ["own", "default"]
    assert [score.run for score in desk.read_scores(rows, run="all")] == ["all", "all"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": None}, "'model' is missing"),
        ({"task": " "}, "'task' is missing"),
        ({"task": ["x"]}, "'task' must be text, not a list"),
        ({"task": "x" * 257}, "'task' is longer than max_label_length"),
        ({"task": "\ud800"}, "'task' holds half a Unicode character"),
        ({"repeat": -1}, "'repeat' must be a whole number from 0, not -1"),
        ({"repeat": 1.5}, "'repeat' must be a whole number"),
        ({"repeat": True}, "'repeat' must be a whole number"),
        ({"repeat": 10**400}, "'repeat' must be a whole number"),
        ({"repeat": None}, "the task 't' is scored twice, with no 'repeat'"),
        ({"scores": {}}, "there are no scores"),
        ({"scores": 1}, "'scores' must be an object"),
        ({"scores": {"": 1}}, "each score needs a name"),
        ({"scores": {"latency_s": 1}}, "'latency_s' is a built-in field"),
        ({"scores": {"wer": 1}}, "'wer' is a built-in field"),
        ({"scores": {"a": "good"}}, "the score 'a' must be a finite number"),
        ({"scores": {"a": "1_0"}}, "the score 'a' must be a finite number"),
        ({"scores": {"a": float("nan")}}, "the score 'a' must be a finite number"),
        ({"scores": {"a": "1e999"}}, "the score 'a' must be a finite number"),
        ({"scores": {"a": 10**400}}, "the score 'a' must be a finite number"),
        ({"scores": {"a": "1,234"}}, "two ways. Write 1234 or 1.234"),
        ({"scores": {"a": "0,5", "b": "1.234"}}, "beside 0,5, 1.234 can be read in two ways"),
        ({"request_id": "req_nope"}, "no request has the id 'req_nope'"),
    ],
)
async def test_a_bad_row_is_named(desk, change, cause):
    good = scored(repeat=None, reward=1)
    body = f"{json.dumps(good)}\n\n{json.dumps({**scored(reward=1), **change})}"
    with pytest.raises(BadRequest, match=f"^line 3: .*{cause}.*No score was stored"):
        desk.read_scores(body.encode())


async def test_a_request_id_finds_its_run(desk):
    here, there = request(run="here"), request(run="there")
    unread = request(None, run="here", outcome="failed")
    await desk.write(here, there, unread)
    rows = [{"request_id": r.request_id, "scores": {"a": 1}} for r in (here, there, unread)]
    assert [score.run for score in desk.read_scores(rows[:2], run=None)] == ["here", "there"]
    with pytest.raises(BadRequest, match=r"row 2 .* is in the run 'there', not 'here'"):
        desk.read_scores(rows, run="here")
    with pytest.raises(BadRequest, match=r"row 3 .* was refused before it had a model and task"):
        desk.read_scores(rows, run=None)


@pytest.mark.parametrize("body", [b"", b"hello", b"model,task,reward\n"])
async def test_a_body_with_no_rows_is_refused_but_for_an_empty_list(desk, body):
    assert desk.read_scores("[ ]".encode("utf-16")) == []
    with pytest.raises(BadRequest, match="There are no rows"):
        desk.read_scores(body)


@pytest.mark.parametrize(
    "body",
    [
        '{"model": "m", "task": "t", "scores": {"x": {"errors": 1, "of": "29"}}}',
        '{"model": "m", "task": "t", "x": {"errors": 1, "of": 29}}',
        'model,task,x\nm,t,"{""errors"": 1, ""of"": 29}"',
        "model,task,scores.x.errors,scores.x.of\nm,t,1,29",
    ],
)
async def test_a_ratio(desk, body):
    (score,) = desk.read_scores(body.encode())
    assert (score.scores, score.counts) == ({}, {"x": (1, 29)})


@pytest.mark.parametrize(
    "value",
    [
        {"errors": 1},
        {"errors": -1, "of": 2},
        {"errors": 1, "of": 1e300},
        {"statistics": [1, 2]},
        {},
    ],
)
async def test_a_bad_ratio(desk, value):
    with pytest.raises(BadRequest, match=r"^row 1 .* 'x' (needs|must be)"):
        desk.read_scores([scored(x=value)])


async def test_columns_of_text_are_left_out_and_named(desk):
    body = b"model,task,reply,cost,latency_s,note\nm,a,Red fox,1,2,\nm,b,Blue jay,0,2,odd"
    (block,) = desk.read_blocks(body)
    assert [score.scores for score in block.scores()] == [{"cost": 1}, {"cost": 0}]
    assert sorted(block.ignored) == ["latency_s", "note", "reply"]


@pytest.mark.parametrize("cells", [("N/A", "1"), ("1", "N/A")])
async def test_a_column_of_numbers_and_text_is_refused_however_far_apart(desk, cells):
    rows = [f"m,t{n},1," for n in range(2500)]
    body = "\n".join(["model,task,a,b", f"m,x,1,{cells[0]}", *rows, f"m,y,1,{cells[1]}"])
    with pytest.raises(BadRequest, match=r"^line 2503: the score 'b' must be .* not \"N/A\""):
        desk.read_scores(body.encode())


async def test_labels_in_another_unicode_form_are_one_label(desk):
    await desk.write(
        request("café 1", run="é", model="modèle", subset="Ａ"),
        request("x²", run="é", model="modèle"),
    )
    row = scored("cafe\u0301\u00a01", model="mode\u0300le", reward=1)
    await desk.post([row, scored("x2", model="modèle", reward=0) | {"subset": "A"}], "e\u0301")
    found = desk.stats("é", "mode\u0300le", tasks=True, by_subset=True)
    assert [entry["task"] for entry in found["group_level_metrics"]] == ["café 1", "x2", "x²"]
    assert [entry["sample_count"] for entry in found["subset_level_metrics"]] == [2]


async def test_a_replys_own_id_finds_its_request_unless_it_is_shared(desk):
    await desk.write(request("a", reply_id="chatcmpl-1"), request("b", reply_id="chatcmpl-2"))
    await desk.post([{"request_id": "chatcmpl-2", "reward": 1}], run=None)
    await desk.write(request("c", reply_id="chatcmpl-2"), request(run="s", reply_id="chatcmpl-1"))
    tasks = desk.stats(tasks=True)["group_level_metrics"]
    assert [entry.get("mean/reward") for entry in tasks] == [None, 1, None]
    assert desk.read_scores([{"request_id": "chatcmpl-1", "reward": 1}], run="s")
    for id_, run in [("chatcmpl-2", "r"), ("chatcmpl-1", None)]:
        with pytest.raises(BadRequest, match="several replies have the id"):
            desk.read_scores([{"request_id": id_, "reward": 1}], run)


async def test_a_batch_is_bounded(desk, monkeypatch):
    with pytest.raises(BadRequest, match="256 columns or scores"):
        desk.read_scores([scored(f"t{n}", **{f"s{n}": 1}) for n in range(257)])
    with pytest.raises(TooLarge, match="2,000,000 rows"):
        desk.read_scores(b"model,task,a\n" + b"unread\n" * 5_000_000)
    monkeypatch.setattr("earpiece.reports.scores.batch.MOST_ROWS", 2)
    with pytest.raises(TooLarge):
        desk.read_scores(b"model,task,a\nm,x,1\nm,y,1\nm,z,1")
