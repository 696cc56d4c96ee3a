"""/samples and the routes under it, on a real gateway."""

import pytest

from tests.support.audio import encode, samples, speechlike, to_wav
from tests.support.chat import audio_part
from tests.support.scripted_runs import post_scores, running_gateway, send, transcription_run


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with running_gateway(tmp_path_factory.mktemp("listing")) as started:
        transcription_run(started, "asr", capture=True)
        yield started


def get(gateway, path="", run="asr", **params):
    if path in ("", "/failures", "/differences", "/lengths"):  # a sample's id needs no run
        params["run"] = run
    reply = gateway.http.get(f"/samples{path}", params=params)
    return reply.raise_for_status().json()


def test_an_entry_is_the_record_with_its_labels_and_scores(gateway):
    for _ in range(2):  # the repeats are inferred, so the records lack them
        last = send(gateway, "plain", orders={"say": "one too"}, reference="one two")
    gateway.http.post("/scores", json=[{"request_id": last, "scores": {"reward": 0.1}}])
    found = get(gateway, run="plain")
    assert found["total"] == 2
    records = sorted(gateway.records("plain"), key=lambda record: record["time"])
    added = {"counted": True, "fate": "answered"}
    for repeat, (entry, record) in enumerate(zip(found["samples"], records, strict=True)):
        assert entry == {
            **record,
            **added,
            "id": record["request_id"],
            "repeat": repeat,
            "scores": entry["scores"],
        }
        assert entry["scores"]["wer"] == 0.5
    assert [entry["scores"].get("reward") for entry in found["samples"]] == [None, 0.1]
    one = get(gateway, f"/{last}")
    assert "the option capture" in one.pop("no_capture")
    assert one.pop("no_capture_code") == "not_asked"
    assert one.pop("capture_command").endswith("-captured/with/capture=true/v1")
    assert one == found["samples"][1]


@pytest.mark.parametrize(
    ("params", "total"),
    [
        ({}, 22),
        ({"model": "", "task": "", "outcome": "", "sort": ""}, 22),
        ({"model": "exact"}, 8),
        ({"task": ["fox", "jay", "nothing"]}, 8),
        ({"subset": "places", "repeat": 1}, 4),
        ({"subset": "nothing"}, 0),
        ({"outcome": "failed"}, 6),
        ({"error": "429"}, 2),
        ({"error": ["too_long", "500 crashed"]}, 4),
        ({"flag": "with_audio"}, 16),
        ({"flag": "unanswered"}, 3),
        ({"flag": "refused"}, 3),
        ({"flag": "loop"}, 0),
        ({"flag": "empty_chunk"}, 0),
        ({"where": ["wer > 0", "audio_seconds<=6"]}, 4),
        ({"where": "corpus_wer_whisper=1"}, 2),
    ],
)
def test_filters(gateway, params, total):
    found = get(gateway, **params)
    assert (found["total"], len(found["samples"])) == (total, total)


@pytest.mark.parametrize(
    ("params", "status", "words"),
    [
        ({"sort": "-were"}, 400, "'wer'"),
        ({"flag": "lop"}, 400, "'loop'"),
        ({"flag": "unscored"}, 400, "field"),
        ({"where": "wer is high"}, 400, "wer>0.5"),
        ({"where": "wer>high"}, 400, "wer>0.5"),
        ({"outcome": "good"}, 400, "outcome"),
        ({"limit": 1001}, 400, "limit"),
        ({"offset": -1}, 400, "offset"),
        ({"model": "exakt"}, 404, "'exact'"),
        ({"run": "none"}, 404, "no run"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(gateway, params, status, words):
    reply = gateway.http.get("/samples", params={"run": "asr", **params})
    assert reply.status_code == status
    assert words in reply.json()["error"]["message"]


def test_a_replaced_answer_is_listed_and_has_no_scores(gateway):
    for text in ("wrong", "right"):
        send(gateway, "again", orders={"say": text}, reference="right", repeat=0)
    post_scores(gateway, "again", [("m", "t", 0, {"reward": 1}), ("m", "stray", 3, {"reward": 0})])
    old, new, stray = get(gateway, run="again")["samples"]
    assert (old["counted"], old["scores"]) == (False, {})
    assert (new["counted"], new["scores"]["wer"], new["scores"]["reward"]) == (True, 0, 1)
    labels = {"run": "again", "model": "m", "task": "stray", "repeat": 3}
    assert stray.pop("id").startswith("req_")
    assert stray == {**labels, "fate": "answered", "counted": True, "scores": {"reward": 0}}


def test_the_turns_of_a_rollout_share_their_labels_and_scores(gateway):
    messages, labels = [], {"earpiece": {"run": "agent"}}
    for question in ("One?", "Two?", "Three?"):
        messages.append({"role": "user", "content": question})
        reply = gateway.chat(messages=messages, **labels)
        messages.append(reply.json()["choices"][0]["message"])
    gateway.chat("Alone?", **labels)
    row = {"request_id": reply.headers["x-earpiece-request-id"], "scores": {"reward": 1}}
    gateway.http.post("/scores", json=[row]).raise_for_status()
    *turns, alone = get(gateway, run="agent")["samples"]
    assert [(one["turn"], one["scores"]) for one in turns] == [
        (n, {"reward": 1}) for n in (1, 2, 3)
    ]
    assert len({(one["task"], one["repeat"]) for one in turns}) == 1
    assert "turn" not in alone
    assert get(gateway, run="agent", offset=2, limit=1)["samples"] == turns[2:]


def test_an_empty_reference_counts_in_the_corpus_figure_only(gateway):
    for task, options in {"a": {"reference": "hi"}, "b": {"reference": ""}, "c": {}}.items():
        send(gateway, "empty", task=task, **options)
    for field, tasks in {"wer": ["b", "c"], "corpus_wer": ["c"]}.items():
        found = get(gateway, run="empty", flag="unscored", field=field)["samples"]
        assert [entry["task"] for entry in found] == tasks


def test_the_differences_add_up_to_the_comparison(gateway):
    sides = {"model": "rough", "other_model": "exact", "field": "wer"}
    found = get(gateway, "/differences", **sides)
    assert (found["paired"], found["total"]) == (4, 3)
    assert [task["task"] for task in found["tasks"]] == ["hill", "jay", "sea"]
    compared = gateway.http.get("/stats/compare", params={"run": "asr", **sides}).json()
    gaps = [task["difference"] for task in found["tasks"]]
    assert sum(gaps) / 4 == pytest.approx(compared["difference"])
    assert get(gateway, "/differences", **sides, offset=1, limit=1)["tasks"] == found["tasks"][1:2]


@pytest.mark.parametrize(("field", "key"), [("wer", "mean_across_tasks/wer"), ("corpus_wer",) * 2])
def test_a_range_of_lengths_has_the_figures_of_stats(gateway, field, key):
    """The subset "places" is exactly the clips of 5 to 10 s."""
    found = get(gateway, "/lengths", field=field)["bins"][-1]
    subset = gateway.stats("asr", by="subset")["subset_level_metrics"][-1]
    assert (found["model"], found["from"], found["to"], found["tasks"]) == ("rough", 5, 10, 2)
    assert found["value"] == pytest.approx(subset[key])
    assert found["ci_high_95"] == pytest.approx(subset[f"ci_high_95_across_tasks/{field}"])


def test_a_captured_sample_has_its_diff_and_serves_ranges(gateway):
    (entry,) = get(gateway, model="rough", task="jay", repeat=0)["samples"]
    capture = get(gateway, f"/{entry['request_id']}")["capture"]
    assert (capture["reference"], capture["reply"]) == ("a blue jay sang", "a blue day sang loudly")
    pieces = [["a blue", "a blue"], ["jay", "day"], ["sang", "sang"], ["", "loudly"]]
    assert capture["diff"] == {"field": "wer_whisper", "errors": 2, "words": 4, "pieces": pieces}
    (path,) = capture["audio"]
    assert gateway.http.get(path).content == speechlike(3)
    part = gateway.http.get(path, headers={"range": "bytes=100-199"})
    assert (part.status_code, part.content) == (206, speechlike(3)[100:200])
    assert gateway.http.get(path.removesuffix("0") + "1").status_code == 404


def test_the_waveform_and_the_wav_of_a_long_clip(gateway):
    signal = samples(speechlike(40)).astype(float)
    signal[: len(signal) // 2] = 0
    flac = encode(to_wav(signal), "flac")
    sent = send(gateway, "long", audio=audio_part(flac, "flac"), capture=True)
    (path,) = get(gateway, f"/{sent}")["capture"]["audio"]
    waveform = gateway.http.get(f"{path}/waveform").json()
    assert (waveform["seconds"], len(waveform["peaks"])) == (40, 1000)
    assert max(waveform["peaks"][:500]) == 0
    assert max(waveform["peaks"]) == pytest.approx(abs(signal).max() / 32768, abs=1e-3)
    assert abs(samples(gateway.http.get(f"{path}/wav").content) - signal).max() <= 2


def test_a_deleted_run_serves_nothing_and_can_start_afresh(gateway):
    sent = send(gateway, "gone", audio=audio_part(speechlike(1)), capture=True)
    (path,) = get(gateway, f"/{sent}")["capture"]["audio"]
    gateway.http.delete("/runs/gone").raise_for_status()
    fresh = send(gateway, "gone")
    assert {gateway.http.get(p).status_code for p in (f"/samples/{sent}", path)} == {404}
    assert [entry["request_id"] for entry in get(gateway, run="gone")["samples"]] == [fresh]


def test_a_plan_is_posted_and_its_unsent_samples_are_listed(gateway):
    plan = [{"model": "m", "task": task} for task in "ab"]
    assert gateway.http.post("/plan?run=plan&replace=true", json=plan).json() == {"stored": 2}
    send(gateway, "plan", task="a")
    (unsent,) = get(gateway, run="plan", flag="unsent")["samples"]
    assert (unsent["task"], unsent["counted"]) == ("b", False)
    gateway.http.post("/plan?run=plan&drop=m", json=[]).raise_for_status()
    assert gateway.stats("plan")["samples"]["planned"] == 1
    assert gateway.http.post("/plan", content=b"\xff").status_code == 400
