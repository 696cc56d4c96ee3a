"""What is not a repeat: another setting, or another clip or reference under the same label."""

import time

import pytest

from earpiece.errors import BadRequest
from earpiece.records import Planned
from earpiece.wire.request.sampling import read_sampling
from tests.reports.desk import request, scored
from tests.reports.test_identity import by_id, figures, heard, sizes

THINKING = "chat_template_kwargs.enable_thinking"


def thinking(on):
    return read_sampling({"chat_template_kwargs": {"enable_thinking": on}})


@pytest.mark.parametrize(
    ("body", "recorded"),
    [
        ({"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}}, {THINKING: "true"}),
        ({"chat_template_kwargs": '{"enable_thinking": false}'}, {THINKING: "false"}),
        ({"thinking": {"type": "enabled"}}, {"thinking.type": "enabled"}),
        ({"beam_size": "5", "vad_filter": "True"}, {"beam_size": 5, "vad_filter": "true"}),
        ({"language": "de", "response_format": "srt", "prompt": "Hi"}, {"language": "de"}),
        ({"user": "u", "session_id": "s", "stream_options": {"include_usage": True}}, None),
        ({"top_logprobs": 5, "cache_salt": "s", "tools": [], "n": 2, "_ng_task": 1}, None),
    ],
)
def test_any_parameter_that_can_change_the_answer_is_a_setting(body, recorded):
    assert read_sampling(body) == recorded


@pytest.mark.parametrize("name", ["stop", "hotwords", "guided_regex", "chat_template_kwargs"])
def test_a_text_is_told_apart_but_not_kept(name):
    for form in (str, lambda text: [text], lambda text: {"my secret": text}):
        first, second = (read_sampling({name: form(f"secret {n}")}) for n in (1, 2))
        assert first != second
        assert "secret" not in str(first)


async def test_thinking_on_and_off_are_two_entries(desk):
    for on in (True, False):
        await desk.write(*(heard(task, 0 if on else 4, sampling=thinking(on)) for task in "abc"))
    assert figures(desk, "corpus_wer") == {f"m ({THINKING}=true)": 0, f"m ({THINKING}=false)": 1}


async def test_a_comparison_names_the_setting(desk):
    for run, on in (("r", True), ("other", False)):
        await desk.write(*(heard(task, int(on), run=run, sampling=thinking(on)) for task in "abc"))
    assert f"{THINKING} (true against false)" in str(desk.compare("m", "m", "wer", "other"))


@pytest.mark.parametrize("tasks", [3, 5100])
async def test_a_schema_for_each_task_hides_no_other_setting(desk, tasks):
    bodies = [(n, {"guided_json": [n], "temperature": t}) for n in range(tasks) for t in (0, 1)]
    await desk.write(*(request(str(n), sampling=read_sampling(body)) for n, body in bodies))
    assert set(figures(desk, "task_count")) == {"m (temperature=0)", "m (temperature=1)"}
    assert len(desk.stats()["warnings"]) == 1


@pytest.mark.parametrize("labels", [{}, {"repeat": 0}, {"subset": "s"}])
@pytest.mark.parametrize("field", ["audio_digest", "reference_digest"])
async def test_one_label_with_two_clips_or_references_is_two_tasks(desk, field, labels):
    for model, contents in (("a", "xy"), ("b", "yx")):
        for content in contents:
            own = {field: content, "model": model, **labels}
            await desk.write(*(heard(task, 4 * (content == "x"), **own) for task in "012"))
    found = desk.stats()
    assert [sizes(entry) for entry in found["agent_metrics"]] == [(6, 6, 1)] * 2
    assert "6 tasks of a have a label that was sent with several" in found["warnings"][0]
    compared = desk.compare(field="wer")
    assert (compared["tasks"], compared["difference"]) == (6, 0)
    assert len(desk.samples(task=["0"], flag=["shared_label"])) == 4


async def test_scores_find_the_right_one_of_two_such_tasks(desk):
    await desk.write(*(asked := [request(audio_digest=clip, time=time.time()) for clip in "xy"]))
    with pytest.raises(BadRequest, match="several clips or references"):
        desk.read_scores([scored(reward=1)])
    await desk.post([by_id(asked[0], 1)])
    await desk.post([scored(reward=0)])
    assert [one["scores"]["reward"] for one in desk.samples()] == [1, 0]


async def test_failures_turns_and_plans_make_no_further_task(desk):
    await desk.write(
        Planned(run="r", time=0, model="b", task="t"),
        request(model="a", audio_digest="x", reference_digest="1", conversation="c"),
        request(model="a", audio_digest="x and more", continues="c"),
        request(model="a", audio_digest="y", outcome="failed"),
        request(model="a", audio_digest="y", reference_digest="2"),
        request(model="b", audio_digest="y", reference_digest="2"),
    )
    assert figures(desk, "task_count") == {"a": 2, "b": 1}
    assert desk.stats()["samples"]["planned"] == 3


async def test_two_wordings_are_repeats_and_a_warning_says_so(desk):
    await desk.write(*(request(audio_digest="x", prompt_digest=prompt) for prompt in "pq"))
    await desk.write(*(request("same", prompt_digest="p") for _ in "12"))
    assert sizes(desk.agent()) == (4, 2, 2)
    assert desk.stats()["warnings"] == [
        "1 task of m has been asked with several prompts, whose answers count as its repeats"
    ]
    assert [one["task"] for one in desk.samples(flag=["reworded"])] == ["t", "t"]
