import json

import pytest

from earpiece.errors import BadRequest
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
