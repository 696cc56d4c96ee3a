"""What /samples makes of kept texts: search, neighbours, failures, and why content is missing."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from aiohttp import web

from tests.support import scripted_runs
from tests.support.audio import speechlike
from tests.support.chat import audio_part
from tests.support.gateway import wait_for
from tests.support.scripted_runs import post_scores, running_gateway, send
from tests.support.upstream import completion

SAID = {
    "Clip-007": ("Die Straße ist naß", "the street"),
    "greek": ("ΟΔΟΣ", "οδός"),
    "turkish": ("İstanbul ılık", "50% of it_"),
    "russian": ("ничего", "Привет, МИР"),
    "chinese": ("今天天气很好", "ＡＢＣ cafe\u0301"),
}


def answer(call, scripted=scripted_runs.scripted):
    if call.json["model"] == "several":
        texts = enumerate(["red fox", "red box"])
        return completion(choices=[completion(t)["choices"][0] | {"index": n} for n, t in texts])
    if call.json["model"].startswith("says "):
        error = {"message": call.json["model"].removeprefix("says "), "code": "broken"}
        return web.json_response({"error": error}, status=500)
    return scripted(call)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scripted_runs, "scripted", answer)
        with running_gateway(tmp_path_factory.mktemp("texts"), capture="text") as started:
            for task, (reference, reply) in SAID.items():
                last = send(started, "said", task=task, orders={"say": reply}, reference=reference)
            assert "capture" in get(started, f"/{last}")
            yield started


def get(gateway, path="", run="said", **params):
    if path in ("", "/failures", "/differences", "/lengths"):  # a sample's id needs no run
        params["run"] = run
    reply = gateway.http.get(f"/samples{path}", params=params)
    return reply.raise_for_status().json()


@pytest.mark.parametrize(
    ("text", "tasks"),
    [
        ("p-00", ["Clip-007"]),
        (" STRASSE ", ["Clip-007"]),
        ("οδος", ["greek"]),
        ("istanbul ILIK", ["turkish"]),
        ("мир", ["russian"]),
        ("天气", ["chinese"]),
        ("abc CAFÉ", ["chinese"]),
        ("%", ["turkish"]),
        ("_", ["turkish"]),
        ("SH", ["turkish"]),
        ("transcribe", []),
        ('"reply"', []),
    ],
)
def test_a_search_finds_the_task_reference_or_reply_in_any_case(gateway, text, tasks):
    assert [entry["task"] for entry in get(gateway, q=text)["samples"]] == tasks


def test_an_entry_has_its_texts_and_is_found_by_part_of_its_id(gateway):
    entry = get(gateway, task="russian")["samples"][0]
    texts = [entry[name] for name in ("question", "reference", "reply")]
    assert texts == ["Transcribe.", *SAID["russian"]]
    assert get(gateway, q=entry["request_id"][-10:].upper())["samples"] == [entry]


def test_a_sample_has_neighbours_in_the_lists_own_order_and_filters(gateway):
    query = {"sort": "-task", "q": "n"}
    ids = [entry["id"] for entry in get(gateway, **query)["samples"]]
    assert len(ids) == 4
    for place, id_ in enumerate(ids):
        found = get(gateway, around=id_, limit=0, **query)
        assert (found["previous"], found["next"]) == ([None, *ids][place], [*ids, None][place + 1])
        assert found["position"] == place
    assert get(gateway, around="req_0", **query)["position"] is None


def test_each_choice_has_its_own_text_page_and_confusions(gateway):
    options = {"run": "choices", "reference": "red fox"}
    id_ = gateway.chat(model="several", n=2, earpiece=options).headers["x-earpiece-request-id"]
    assert get(gateway, f"/{id_}.1")["capture"]["diff"]["errors"] == 1
    assert get(gateway, f"/{id_}")["capture"]["reply"] == "red fox"
    (found,) = get(gateway, run="choices", q="box")["samples"]
    assert (found["id"], found["reply"]) == (f"{id_}.1", "red box")
    confusions = gateway.http.get("/stats/errors?run=choices").json()["confusions"]
    assert confusions == [{"reference": "fox", "reply": "box", "count": 1}]


def test_failures_are_counted_by_sample_and_grouped_by_their_words(gateway):
    for task in ("a", "a", "b"):  # two tries of one sample count once
        send(gateway, "failing", "says Out of memory.", task, repeat=0)
    send(gateway, "failing", "says No such adapter.", "a", repeat=0)
    last = send(gateway, "failing", "m", "a", {"status": 400, "code": "context_length_exceeded"})
    plan = [{"model": "m", "task": "b"}, {"model": "m", "task": "c", "fate": "failed"}]
    gateway.http.post("/plan?run=failing", json=plan).raise_for_status()
    note = {"model": "m", "task": "c", "error": "Cannot read c.wav."}
    gateway.http.post("/notes?run=failing", json=[note]).raise_for_status()
    get(gateway, f"/{last}")

    found = get(gateway, "/failures", "failing")

    groups = {one.get("message"): (one["fate"], one["samples"]) for one in found["failures"]}
    assert groups == {
        "Out of memory.": ("failed", 2),
        "No such adapter.": ("failed", 1),
        "Scripted 400.": ("refused", 1),
        "Cannot read c.wav.": ("failed", 1),
        None: ("unsent", 1),
    }
    assert found["samples"] == gateway.stats("failing")["samples"]["planned"] == 6
    for group in found["failures"]:
        listed = get(gateway, run="failing", **group["filter"])["samples"]
        assert [one.get("message") for one in listed] == [group.get("message")] * group["samples"]
        assert get(gateway, f"/{group['example']}")["fate"] == group["fate"]


def test_a_note_from_a_client_cannot_name_a_file(gateway):
    note = {"task": "t", "files": [{"name": "own", "path": str(gateway.config)}]}
    reply = gateway.http.post("/notes?run=said", json=[note])
    assert (reply.status_code, "unknown field `files`" in reply.text) == (400, True)


def test_a_gateway_that_keeps_texts_keeps_a_clip_only_if_asked(gateway):
    bare, asked = (
        get(gateway, "/" + send(gateway, "clips", audio=audio_part(speechlike(1, n)), capture=own))
        for n, own in enumerate([False, True])
    )
    assert (bare["capture"]["audio"], "no_audio" in bare) == ([], True)
    assert bare["capture_command"].endswith(
        f"{gateway.url}/run/clips-captured/with/capture=true/v1"
    )
    assert gateway.http.get(asked["capture"]["audio"][0]).content == speechlike(1, 1)
    assert len(list(gateway.folder.glob("data/capture/audio/*/*"))) == 1


def test_a_list_of_runs_gets_their_models_and_best_results(gateway):
    rows = [(m, f"t{n}", 0, {"reward": own}) for m, own in {"a": 0, "b": 1}.items() for n in (1, 2)]
    post_scores(gateway, "ranked", rows)
    send(gateway, "unscored")

    found = gateway.http.get("/runs/results?run=ranked&run=gone&run=unscored").json()["runs"]

    assert [(one["run"], one["models"]) for one in found] == [
        ("ranked", ["a", "b"]),
        ("unscored", ["m"]),
    ]
    assert [found[0]["best"][key] for key in ("model", "field", "value")] == ["b", "reward", 1]
    assert "best" not in found[1]


def test_a_capture_of_the_first_release_is_shown_and_found(gateway):
    id_ = send(gateway, "old")
    get(gateway, f"/{id_}")
    stored = (
        b'{"messages":[],"reply":"Olde wordes at https://host/a?token=hush","error":null,'
        b'"reference":null,"language":null,"chunks":[],"audio":[]}'
    )
    with closing(sqlite3.connect(gateway.folder / "data/capture/index.sqlite3")) as sql, sql:
        sql.execute("UPDATE captures SET json = ? WHERE request_id = ?", (stored, id_))
    assert get(gateway, run="old", q="OLDE")["samples"][0]["reply"].startswith("Olde wordes")
    assert get(gateway, run="old", q="hush")["total"] == 0


def test_content_that_was_deleted_is_not_blamed_on_another_replica(gateway):
    id_ = send(gateway, "wiped")
    wait_for(lambda: "capture" in get(gateway, f"/{id_}"))
    folder = gateway.folder / "data/capture"
    shutil.move(folder, aside := folder.with_name("aside"))
    try:
        found = get(gateway, f"/{id_}")
    finally:
        shutil.move(aside, folder)
    assert (found["no_capture_code"], "replica" in found["no_capture"]) == ("deleted", False)
