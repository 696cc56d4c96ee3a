"""Which saved replies `earpiece eval` goes on from: the same server's, also in older folders."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.datasets import FOX, FROG, JAY, jsonl, read, words_in, write
from tests.support.shared import ROOT
from tests.support.upstream import completion


def hears(call):
    return completion(words_in(call.json["messages"]))


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.fixture
def words(home):
    rows = {"audio": "fox.wav", "text": "red fox"}, {"audio": "jay.wav", "text": "blue jay"}
    write({"set.jsonl": jsonl(*rows), "fox.wav": FOX, "jay.wav": JAY})
    return ["eval", "set.jsonl", "--model=m", "--output=out", "--format=json"]


def test_another_servers_replies_are_not_reused_unless_it_has_moved(earpiece, words, make_upstream):
    first, second = make_upstream(hears), make_upstream(hears)
    secret = first.url.replace("/v1", "/path-secret/v1?key=query-secret")
    assert earpiece(*words, "--upstream", secret)[0] == 0
    assert "secret" not in Path("out/plan.json").read_text()

    words += ["--upstream", second.url, "--repeats=2"]
    status, out, errors = earpiece(*words)
    assert (status, out, second.calls) == (2, "", [])
    assert re.search(f"was 'm' at .*:{first.port}, and is 'm' at .*:{second.port}", errors)

    status, _, errors = earpiece(*words, "--server-moved")
    assert (status, len(second.calls)) == (0, 2)
    assert re.search(r"2 of 4 samples are done. Their replies were made \w+ 2\d+-.* UTC", errors)
    assert str(second.port) in Path("out/plan.json").read_text()


def test_a_shared_gateways_other_name_transcriber_or_judge_is_refused(
    earpiece, words, upstream, serve
):
    upstream.answer = lambda c: {"text": "red fox"} if c.file else completion("VERDICT: correct")
    models = {"m": {"name": "v1"}, "cascade": {"transcriber": "ears"}, "ears": {"name": "v1"}}
    gateway = serve(upstream=upstream.url, models=models | {"judge": {"name": "v1"}})
    runs = [["--model=m"], ["--model=cascade"], ["--model=other", "--judge=judge"]]

    def evaluate():
        common = ["eval", "set.jsonl", "--gateway", gateway.url]
        return [earpiece(*common, *flags, f"--run={n}") for n, flags in enumerate(runs)]

    assert [status for status, _, _ in evaluate()] == [0, 0, 0]
    gateway.kill()
    gateway.config.write_text(gateway.config.read_text().replace("name: v1", "name: v2"))
    gateway.start()
    for status, _, errors in evaluate():
        assert status == 2
        assert re.search("change of server: .*'v1'.*, and is .*'v2'", errors)


def test_other_weights_at_the_same_address_are_refused(
    earpiece, words, gateway, backend, monkeypatch
):
    words += ["--gateway", gateway.url, "--run", gateway.run]
    for root, status in [("/steps/100", 0), (None, 0), ("/steps/200", 2), ("/steps/100", 0)]:
        monkeypatch.setattr(backend, "models", [{"id": "m", "root": root}])
        assert earpiece(*words)[0] == status
    assert len(backend.calls) == 2


def test_a_folder_in_the_first_format_opens_whole_and_resumes(earpiece, upstream, serve, home):
    """Commit 68dcee7 wrote the folder and the journal. Its fourth sample failed."""
    shutil.copytree(ROOT / "tests/data/eval-first-format", ".", dirs_exist_ok=True)
    write({"fox.wav": FOX, "jay.wav": JAY, "frog.wav": FROG})
    upstream.answer, before = hears, lines("results/replies.jsonl")
    gateway = serve(upstream=upstream.url, data_dir=home / "data")
    words = ["eval", "set.jsonl", "--model=m", "--output=results", "--gateway", gateway.url]

    assert "change of: request parameters." in earpiece(*words)[2]
    assert lines("results/replies.jsonl") == before

    for done in (5, 6):
        status, out, errors = earpiece(*words, "--temperature=0", "--format=json")
        assert (status, len(upstream.calls)) == (0, 1), errors
        assert f"{done} of 6 samples are done" in errors
        (model,) = json.loads(out)["agent_metrics"]
        assert (model["sample_count"], model["task_count"], model["corpus_wer"]) == (6, 6, 1 / 8)
        assert (model["mean/accuracy"], model["mean/exact_match"]) == (1, 1)  # both were 0
    after = {row["request_id"]: row["reply"] for row in lines("results/replies.jsonl")}
    assert [after[row["request_id"]] for row in before] == [row["reply"] for row in before]

    write({"fox.wav": JAY})
    assert "change of: manifest" in earpiece(*words, "--temperature=0")[2]


def test_a_first_format_run_of_several_data_sets_keeps_its_labels(earpiece, gateway, backend):
    """Commit 68dcee7 gave these digests. It took both splits, and one speaker as a group."""
    rows = [
        {"id": "19-198-0000", "audio": "frog.wav", "text": "green frog", "split": "test"},
        {"id": "x", "audio": "fox.wav", "text": "red fox", "split": "train"},
    ]
    write({"b.jsonl": jsonl(*rows), "fox.wav": FOX, "frog.wav": FROG})
    write({"libri/19/198/19-198-0000.flac": FOX, "libri/19/198/19-198-0001.flac": JAY})
    write({"libri/19/198/19-198.trans.txt": "19-198-0000 red fox\n19-198-0001 blue jay\n"})
    plan = {
        "run": gateway.run,
        "manifest, audio, prompt or scoring": "7fd878d8770fe1e8f742b9f8e732eb3a",
        "languages, subsets or groups": "3984d952881b38b230ca83fd339bcc7b",
        "judge": None,
        "request parameters": {},
    }
    reply = gateway.chat(earpiece={"task": "19-198-0000#2", "repeat": 0})
    saved = {"model": "m", "task": "19-198-0000#2", "repeat": 0, "text": "", "reply": {}}
    saved["request_id"] = reply.headers["x-earpiece-request-id"]
    write({"out/plan.json": json.dumps(plan), "out/replies.jsonl": jsonl(saved)})

    words = ["libri", "b.jsonl", "--model=m", "--output=out", "--run", gateway.run]
    for done in (1, 4):
        status, _, errors = earpiece("eval", *words, "--gateway", gateway.url)
        assert (status, len(backend.calls)) == (0, 4), errors
        assert f"{done} of 4 samples are done" in errors
    assert {(r["task"], r.get("subset"), r.get("group")) for r in gateway.records()} == {
        ("19-198-0000", None, "19"),
        ("19-198-0001", None, "19"),
        ("19-198-0000#2", None, None),
        ("x", None, None),
    }


def test_a_run_begun_by_the_first_release_resumes(earpiece, gateway, backend):
    """The folder holds a manifest, and the plan and task names that release 0.1.0 saved for it."""
    shutil.copytree(ROOT / "tests/data/eval-0.1.0", ".", dirs_exist_ok=True)
    write({"a.wav": FOX, "b.wav": JAY})
    plan = json.loads(Path("plan.json").read_text()) | {"run": gateway.run}
    first, *others = Path("tasks.txt").read_text().split()
    reply = gateway.chat(earpiece={"task": first, "repeat": 0})
    saved = {"model": "m", "task": first, "repeat": 0, "text": "", "reply": {}}
    saved["request_id"] = reply.headers["x-earpiece-request-id"]
    write({"plan.json": json.dumps(plan), "replies.jsonl": jsonl(saved)})

    words = ["set.jsonl", "--model=m", "--output=.", "--run", gateway.run, "--gateway", gateway.url]
    status, _, errors = earpiece("eval", *words)
    assert (status, len(backend.calls)) == (0, 1 + len(others)), errors
    assert [task.name for task in read("set.jsonl").tasks] == [first, *others]
    assert "change of: languages" in earpiece("eval", *words, "--column=ignore=speaker")[2]
