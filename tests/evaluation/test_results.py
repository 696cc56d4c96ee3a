"""The Python API, and `earpiece rescore`."""

import asyncio
import csv
import json
import logging
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

import earpiece as package
from earpiece.errors import UsageError
from tests.support.datasets import FOX, FROG, JAY, jsonl, words_in, write
from tests.support.shared import ROOT
from tests.support.upstream import completion

CLIPS = {"fox": "red fox", "jay": "blue bird", "frog": "green frog"}


@pytest.fixture
def evaluate(home, gateway, backend):
    """The model `deaf` always hears a fox, and the judge accepts any fox or jay."""

    def answer(call):
        if call.json["model"] == "judge":
            said = json.loads(call.json["messages"][-1]["content"])["answer"]
            return completion(f"VERDICT: {'incorrect' if 'frog' in said else 'correct'}")
        heard = words_in(call.json["messages"])
        if call.json["model"] == "flaky" and heard != "red fox":
            code, status = ("content_filter", 400) if "jay" in heard else ("down", 500)
            return web.json_response({"error": {"message": "No.", "code": code}}, status=status)
        return completion("red fox" if call.json["model"] == "deaf" else heard)

    backend.answer = answer
    rows = [{"id": name, "audio": f"{name}.wav", "text": text} for name, text in CLIPS.items()]
    quiz = {"question": "Who?", "choices": ["red fox", "blue jay"]}
    questions = [
        {"audio": "fox.wav", "answer": "A", **quiz},
        {"audio": "jay.wav", "answer": "B", **quiz},
    ]
    write({"dev.jsonl": jsonl(*rows), "quiz.jsonl": jsonl(*questions)})
    write({"fox.wav": FOX, "jay.wav": JAY, "frog.wav": FROG})
    flags = {"gateway": gateway.url, "run": gateway.run, "output": "out"}
    return lambda datasets, **more: package.evaluate(datasets, **flags | more)


def values(table):
    return {row["model"]: [cell["value"] for cell in row["cells"]] for row in table["rows"]}


def global_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return handlers, csv.field_size_limit(), logging.root.handlers[:], sys.stdout.errors


def test_it_runs_inside_an_event_loop_and_changes_nothing_global(evaluate, gateway, capsys):
    async def cell():
        before, loop = global_state(), asyncio.get_running_loop()
        sets = [Path("dev.jsonl"), {"source": "quiz.jsonl", "name": "<b>"}]
        results = evaluate(sets, models=["m", "deaf"], repeats=2)
        assert (global_state(), asyncio.get_event_loop()) == (before, loop)
        return results

    results = asyncio.run(cell())
    assert capsys.readouterr().out == ""
    assert results.table() == gateway.http.get("/stats/table", params={"run": gateway.run}).json()
    assert values(results.table()) == {"m": [1, 1 / 6], "deaf": [0.5, 4 / 6]}
    assert "&lt;b&gt;" in results._repr_html_()
    assert "deaf" in repr(results)
    samples = results.samples()
    assert (len(samples), len({frozenset(row) for row in samples})) == (20, 1)
    (row,) = (s for s in samples if (s["model"], s["task"], s["repeat"]) == ("m", "jay", 1))
    wanted = {
        "subset": "dev",
        "text": "blue jay",
        "expected": "blue bird",
        "wer": 0.5,
        "accuracy": None,
    }
    assert wanted.items() <= row.items()


def test_bad_keywords_are_refused_by_name(evaluate, backend):
    with pytest.raises(TypeError, match="Did you mean 'repeats'"):
        evaluate("dev.jsonl", models="m", repeets=2)
    with pytest.raises(UsageError, match="repeats: "):
        evaluate("dev.jsonl", models="m", repeats=0)
    assert evaluate("dev.jsonl", model="m", dry_run=True).samples() == backend.calls == []
    with pytest.raises(UsageError, match="no output folder"):
        package.load(".")


def test_a_folder_alone_gives_the_gateways_figures(evaluate, caplog):
    results = evaluate(["dev.jsonl", "quiz.jsonl"], models=["m", "flaky"])
    assert "1 of 10 samples failed" in caplog.text
    table, samples = results.table(), results.samples()
    refused = [(row["wer"], row["accuracy"]) for row in samples if row["refused"]]
    assert refused == [(1, None), (None, 0)]
    moved = Path(shutil.move("out", "moved"))
    Path("dev.jsonl").unlink()
    assert package.load(moved).table() == table

    (moved / "table.json").unlink()  # as after a kill
    loaded = package.load("moved")
    assert [loaded.table()[key] for key in ("columns", "rows")] == [table["columns"], table["rows"]]
    assert loaded.samples() == samples
    assert loaded.table("corpus_cer")["columns"][0]["field"] == "corpus_cer"


def test_a_folder_in_the_first_format_loads():
    results = package.load(ROOT / "tests/data/eval-first-format/results")
    assert [row["wer"] for row in results.samples()[:2]] == [0, 0.5]
    assert [row["model"] for row in results.table()["rows"]] == ["m"]


def test_importing_the_package_imports_nothing_else():
    code = "import sys; b = set(sys.modules); import earpiece; print(*set(sys.modules) - b)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["earpiece"]


def test_rescoring_needs_only_the_folder(evaluate, earpiece, backend):
    evaluate(["dev.jsonl", "quiz.jsonl"], models=["m", "deaf"])
    Path("dev.jsonl").unlink()
    before = Path("out/replies.jsonl").read_bytes()
    status, _, errors = earpiece("rescore", "out", "--score=choice")
    assert (status, Path("out/replies.jsonl").read_bytes()) == (2, before)
    assert "choice cannot score the task 'fox' of dev: the row has no choices." in errors

    status, out, errors = earpiece("rescore", "out", "--score=exact", "--format=json")
    assert (status, len(backend.calls), Path(".earpiece").exists()) == (0, 10, False), errors
    table = json.loads(out)
    assert {column["field"] for column in table["columns"]} == {"exact_match"}
    assert values(table)["m"] == pytest.approx([2 / 3, 1, 5 / 6])
    assert package.load("out").table() == table
    assert "score: exact" in Path("out/suite.yaml").read_text()

    words = "rescore", "out", "--score=wer", "--subset=dev", "--language=zh", "--format=json"
    columns = json.loads(earpiece(*words)[1])["columns"]
    assert [column["field"] for column in columns] == ["corpus_cer", "exact_match"]


def test_rescoring_by_a_judge_asks_only_it_and_only_once(evaluate, earpiece, gateway, backend):
    evaluate("dev.jsonl", models="m")
    for _ in range(2):
        status, out, errors = earpiece(
            "rescore", "out", "--judge=judge", "--gateway", gateway.url, "--format=json"
        )
        assert status == 0, errors
        assert [call.json["model"] for call in backend.calls[3:]] == ["judge"] * 3
        assert values(json.loads(out)) == {"m": [pytest.approx(2 / 3)]}
    (model,) = gateway.stats()["agent_metrics"]
    assert (model["sample_count"], model["mean/judge"]) == (3, pytest.approx(2 / 3))


def test_the_gateway_and_the_folder_follow_the_last_scoring(evaluate, earpiece, gateway, backend):
    def leading(*flags):
        if flags:
            status, _, errors = earpiece("rescore", "out", "--gateway", gateway.url, *flags)
            assert (status, errors) == (0, "")
        table = gateway.http.get("/stats/table", params={"run": gateway.run}).json()
        assert values(package.load("out").table()) == values(table)
        assert not table["incomplete"]
        return [column["field"] for column in table["columns"] if not column["average"]]

    sets, own = ["dev.jsonl", "quiz.jsonl"], ["corpus_wer_whisper", "accuracy"]
    evaluate(sets, models=["m"])
    assert leading("--score=exact") == ["exact_match", "exact_match"]
    assert leading("--score=wer", "--subset=dev") == ["corpus_wer_whisper", "exact_match"]
    assert leading("--judge=judge") == ["judge", "judge"]
    assert leading("--format=json") == own
    assert leading("--score=exact") == ["exact_match", "exact_match"]
    assert not any("exact_match" in row for row in evaluate(sets, models=["m", "deaf"]).samples())
    assert (leading(), len(backend.calls)) == (own, 15)


def test_a_credential_is_in_no_file_and_capture_may_change_on_resuming(evaluate, backend):
    flags = {"models": "m", "channels": 0, "extra_body": {"api_key": "sk-one"}}
    evaluate("dev.jsonl", **flags)
    assert not any("sk-one" in path.read_text() for path in Path("out").iterdir())
    assert "channels: 0" in Path("out/suite.yaml").read_text()
    assert len(evaluate("dev.jsonl", **flags, capture=True).samples()) == len(backend.calls) == 3
    with pytest.raises(UsageError, match="change of: request parameters"):
        evaluate("dev.jsonl", **flags | {"extra_body": {"api_key": "sk-two"}})


def test_a_misspelt_language_is_refused_and_an_unknown_one_is_not(evaluate):
    for typo in ("englsh", "Frnech (Canada)", "chinse"):
        with pytest.raises(UsageError, match="is no known language"):
            evaluate("dev.jsonl", models="m", language=typo, dry_run=True)
    for language in ("Kurdish", "kab", "en-GB"):
        assert evaluate("dev.jsonl", models="m", language=language, dry_run=True).samples() == []
