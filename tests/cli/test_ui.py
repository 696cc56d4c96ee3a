"""`earpiece ui`. The browser tests look at its page."""

import re
import shlex
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from aiohttp import web

from tests.support.audio import seconds
from tests.support.datasets import (
    FOX,
    FROG,
    JAY,
    RECORDING,
    cell,
    jsonl,
    parquet,
    tar,
    words_in,
    write,
)
from tests.support.gateway import free_port
from tests.support.scripted_runs import running_gateway, send
from tests.support.upstream import completion


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The settings file of a gateway that has stopped, with two runs and a key."""
    with running_gateway(tmp_path_factory.mktemp("stored"), api_keys=["right"]) as gateway:
        gateway.http.headers["authorization"] = "Bearer right"
        send(gateway, "doomed")
        send(gateway, "kept")
    return gateway.config


def test_it_keeps_the_gateway_s_guards_and_only_deletes(stored, spawn):
    process = spawn("ui", "--config", stored, "--port", free_port())
    url = re.search(r"(http://\S+)/ui$", process.stdout.readline())[1]
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        assert http.get("/ui").status_code == 200
        assert http.get("/samples?run=kept").status_code == 401
        http.headers["authorization"] = "Bearer right"
        assert http.get("/runs", headers={"origin": "http://other.example"}).status_code == 403
        foreign = {"origin": "http://other.example"}
        assert http.delete("/runs/doomed", headers=foreign).status_code == 403
        assert http.delete("/runs/doomed").status_code == 200
        assert http.get("/samples?run=doomed").status_code == 404
        assert http.post("/scores", json=[]).status_code == 405
        assert http.get("/samples?run=kept").json()["total"] == 1


def test_it_says_what_is_missing(stored, earpiece, home):
    status, _, errors = earpiece("ui", "kep", "--config", stored)
    assert (status, "The newest runs are 'kept'" in errors) == (2, True)
    status, _, errors = earpiece("ui")
    assert (status, "There are no records in" in errors) == (2, True)
    assert list(home.iterdir()) == []


def listener(call):
    """Says what it hears, but for a frog."""
    if (heard := words_in(call.json["messages"])) == "green frog":
        return web.json_response({"error": {"message": "Frogs break me."}}, status=422)
    return completion(heard)


def write_data_sets():
    asked = {"audio": "fox.wav", "question": "Which animal?"}
    rows = [
        {"id": "segment", "audio": "long.wav", "offset": 1, "duration": 1.5, "text": "blue jays"},
        {"id": "choice", **asked, "choices": ["a stoat", "red fox"], "answer": "red fox"},
        {"id": "exact", **asked, "answer": "Vixen"},
        {"id": "frog", "audio": "frog.wav", "text": "green frog"},
        {"id": "beyond", "audio": "long.wav", "offset": 9, "duration": 1, "text": "nothing"},
    ]
    clips = {"fox.wav": FOX, "frog.wav": FROG, "long.wav": RECORDING}
    cells = [("first", FOX, "red fox"), ("second", JAY, "blue jay")]
    packed = parquet([{"id": id_, "audio": cell(clip), "text": text} for id_, clip, text in cells])
    archive = tar({"member.wav": JAY, "member.txt": "blue jay"})
    write({"rows.jsonl": jsonl(*rows), "cells.parquet": packed, "shard.tar": archive, **clips})
    return ["rows.jsonl", "cells.parquet", "shard.tar"]


@contextmanager
def printed_page(spawn, errors):
    words = shlex.split(re.search("See the samples with: earpiece (.*)", errors)[1])
    url = re.search(r"(http://\S+)/ui", spawn(*words, "--port", free_port()).stdout.readline())[1]
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        yield http


def test_after_a_default_eval_each_sample_is_read_and_heard(earpiece, spawn, upstream, home):
    upstream.answer = listener
    flags = ["--model=m", "--run=r", "--upstream", upstream.url]
    errors = earpiece("eval", *write_data_sets(), *flags)[2]
    with printed_page(spawn, errors) as http:
        listed = http.get("/samples?run=r&flag=answered&flag=refused&flag=failed").json()["samples"]
        ids = {one["task"].partition(".")[0]: one["id"] for one in listed}
        shown = {task: http.get(f"/samples/{id_}").json()["capture"] for task, id_ in ids.items()}
        clips = {task: http.get(one["audio"][0]) for task, one in shown.items()}

        assert {task: (one["reference"], one.get("reply")) for task, one in shown.items()} == {
            "segment": ("blue jays", "blue jay"),
            "choice": ("B. red fox", "red fox"),
            "exact": ("Vixen", "red fox"),
            "frog": ("green frog", None),
            "beyond": ("nothing", None),
            "first": ("red fox", "red fox"),
            "second": ("blue jay", "blue jay"),
            "member": ("blue jay", "blue jay"),
        }
        assert "Which animal?" in str(shown["choice"]["messages"])
        assert ("diff" in shown["segment"], "diff" in shown["exact"]) == (True, False)
        heard = [clips[task].content for task in ("exact", "frog", "first", "second", "member")]
        assert heard == [FOX, FROG, FOX, JAY, JAY]
        assert seconds(clips["segment"].content) == 1.5
        assert http.get(shown["second"]["audio"][0] + "/waveform").json()["seconds"] == 1.5
        assert "past the end" in clips["beyond"].text
        messages = sorted(
            one["message"] for one in http.get("/samples/failures?run=r").json()["failures"]
        )
        assert messages == [shown["frog"]["error"], shown["beyond"]["error"]]
        assert "Frogs break me." in messages[0]
        assert [one["task"] for one in http.get("/samples?run=r&q=vixen").json()["samples"]] == [
            "exact"
        ]
        assert not list(home.rglob("capture/audio"))

        Path("fox.wav").write_bytes(JAY)
        Path("cells.parquet").unlink()
        assert "has changed since the run" in http.get(shown["exact"]["audio"][0]).text
        assert http.get(shown["first"]["audio"][0]).status_code == 404


def test_a_shared_gateway_keeps_nothing_until_its_command_is_run(earpiece, gateway, manifest):
    rows = manifest([{"question": "Who speaks?", "answer": "Vixen"}])
    earpiece("eval", rows, "--model=m", "--gateway", gateway.url, "--run", gateway.run)

    def only_sample(run):
        (entry,) = gateway.http.get("/samples", params={"run": run}).json()["samples"]
        return gateway.http.get(f"/samples/{entry['id']}").json()

    bare = only_sample(gateway.run)
    assert ("capture" in bare, bare["no_capture_code"]) == (False, "not_asked")
    assert earpiece(*shlex.split(bare["capture_command"])[1:])[0] == 0
    kept = only_sample(f"{gateway.run}-captured")["capture"]
    assert (kept["reference"], kept["reply"]) == ("Vixen", "Hi there.")
    assert gateway.http.get(kept["audio"][0]).content == Path("data/clip.wav").read_bytes()
