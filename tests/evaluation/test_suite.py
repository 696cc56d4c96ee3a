"""Several data sets in a run, suites, and runs that are repeated elsewhere."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from aiohttp import web

from benchmarks import suite as benchmark
from earpiece.errors import UsageError
from earpiece.evaluation.suite import parse_suite
from tests.support.datasets import FOX, FROG, JAY, jsonl, words_in, write
from tests.support.upstream import completion

ROWS = (
    {"id": 0, "audio": "fox.wav", "text": "red fox"},
    {"id": 1, "audio": "jay.wav", "text": "a jay"},
)
SUITE = """
models: [m, n]
temperature: 0
datasets:
  - a.jsonl
  - name: norsk
    source: b.jsonl
    language: no
    prompt: Skriv ned.
  - {name: quiz, source: b.jsonl, score: exact, prompt: "Who?", limit: 1}
"""


@pytest.fixture
def evaluate(earpiece, gateway, backend):
    backend.answer = lambda call: completion(words_in(call.json["messages"]))
    write({"fox.wav": FOX, "jay.wav": JAY, "frog.wav": FROG, "a.jsonl": jsonl(*ROWS)})
    write({"b.jsonl": jsonl(ROWS[0] | {"audio": "frog.wav", "text": "green frog"}, ROWS[1])})
    flags = ["--gateway", gateway.url, "--run", gateway.run, "--output=out"]
    return lambda *words: earpiece("eval", *flags, *words)


def cells(gateway, model="m"):
    table = gateway.http.get("/stats/table", params={"run": gateway.run}).json()
    (row,) = (row["cells"] for row in table["rows"] if row["model"] == model)
    return {
        (column["name"], column["field"]): (cell["value"], cell["tasks"])
        for column, cell in zip(table["columns"], row, strict=True)
    }


def prompts(backend):
    return sorted({call.json["messages"][0]["content"][-1]["text"] for call in backend.calls})


def test_each_data_set_has_its_own_prompt_language_and_scorer(evaluate, gateway, backend):
    write({"paper.yaml": SUITE})
    status, out, errors = evaluate("--suite=paper.yaml")
    assert (status, len(backend.calls)) == (0, 10), errors
    assert [prompt[:10] for prompt in prompts(backend)] == ["Skriv ned.", "Transcribe", "Who?"]
    assert cells(gateway) == {
        ("a", "corpus_wer_whisper"): (0.25, 2),
        ("norsk", "corpus_wer"): (0.25, 2),
        ("quiz", "exact_match"): (1, 1),
    }
    assert out.strip().endswith(
        gateway.http.get(f"/stats/table?run={gateway.run}&format=table").text.strip()
    )


def test_the_command_line_sets_a_key_for_one_data_set(evaluate, gateway):
    assert evaluate("a.jsonl", "b.jsonl", "--model=m", "--set=b.score=exact")[0] == 0
    assert list(cells(gateway)) == [("a", "corpus_wer_whisper"), ("b", "exact_match")]
    assert "no data set 'c'" in evaluate("a.jsonl", "--model=m", "--set=c.score=exact")[2]


def test_a_new_data_set_or_model_sends_only_what_is_new(evaluate, gateway, backend):
    hears = backend.answer
    declined = {"error": {"message": "No.", "code": "content_filter"}}
    backend.answer = lambda c: (
        hears(c)
        if "fox" in words_in(c.json["messages"])
        else web.json_response(declined, status=400)
    )
    assert (evaluate("a.jsonl", "--model=m")[0], len(backend.calls)) == (1, 2)

    backend.answer = hears
    status, _, errors = evaluate("a.jsonl", "b.jsonl", "--model=m")
    assert (status, len(backend.calls)) == (0, 5), errors
    assert {name: cell for (name, _), cell in cells(gateway).items()} == {
        "a": (0.25, 2),
        "b": (0.25, 2),
        "average": (0.25, 4),
    }
    assert gateway.stats()["samples"]["planned"] == 4

    write(
        {"new/a.jsonl": jsonl(ROWS[0] | {"audio": "../fox.wav"})}
    )  # so `a` needs its folder's name
    assert evaluate("new/a.jsonl", "a.jsonl", "b.jsonl", "--model=n", "--model=m")[0] == 0
    assert len(backend.calls) == 5 + 1 + 5
    assert [name for name, _ in cells(gateway)] == ["b", "home/a", "new/a", "average"]
    assert cells(gateway) == cells(gateway, "n")
    assert "'b' is left out" in evaluate("new/a.jsonl", "a.jsonl", "--model=m")[2]
    words = "new/a.jsonl", "a.jsonl", "b.jsonl", "--model=m", "--set=b.prompt=Write."
    assert "prompt or scoring in 'b'." in evaluate(*words)[2]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("temperature", "temprature", "temprature: unknown key. Did you mean 'temperature'"),
        ("language", "langauge", "langauge: unknown key. Did you mean 'language'"),
        ("a.jsonl", "c.jsonl", "no file or folder c.jsonl"),
        ("name: quiz", "name: norsk", "Two data sets are called 'norsk'"),
        ("name: quiz", "name: a", "Two data sets are called 'a'"),
        ("score: exact", "score: exakt", "'exakt' is no scorer"),
        ("limit: 1", "split: test", "has no 'test'"),
        ("limit: 1", "columns: {text: txt}", "In quiz: --column text=txt"),
        ("temperature: 0", "perturb: [echo]", "perturb"),
        ("temperature: 0", "models: [x]", "'models' is given twice"),
        ("models: [m, n]", "", "Name a model"),
    ],
)
def test_a_bad_suite_is_refused_by_name_and_nothing_is_sent(evaluate, backend, old, new, said):
    write({"paper.yaml": SUITE.replace(old, new)})
    status, _, errors = evaluate("--suite=paper.yaml")
    assert (status, backend.calls, Path("out").exists()) == (2, [], False)
    assert said in errors


def test_a_suite_is_read_as_people_type_it(tmp_path):
    typed = "Model: 4, b\r\nMax-Tokens: '9'\r\nguard: off\r\nrun: 2024-01-02\r\n"
    typed += "language: ｄｅ.\r\nperturb:\r\n- noise: 10\r\n"
    (path := tmp_path / "s.yaml").write_text(typed + "Data sets:\r\n  007: x.csv\r\n", "utf-8-sig")
    suite = parse_suite(path)
    assert (suite.models, suite.max_tokens, suite.guard) == (["4", "b"], 9, "off")
    assert (suite.run, suite.perturb, suite.language) == ("2024-01-02", ["noise:10"], "de")
    assert [(one.name, one.source) for one in suite.datasets] == [("007", ["x.csv"])]
    with pytest.raises(UsageError, match="no suite file"):
        parse_suite(tmp_path / "absent.yaml")


def test_a_colleague_repeats_a_run_and_is_told_what_differs(
    evaluate, earpiece, gateway, backend, home, monkeypatch
):
    monkeypatch.setattr(backend, "models", [{"id": "m", "root": "/steps/100"}])
    write({"paper.yaml": SUITE})
    body = '--extra-body={"top_p": 0.5, "api_key": "sk-one"}'
    assert evaluate("--suite=paper.yaml", "--api-key=sk-two", "--chunk-seconds=20", body)[0] == 0
    text = Path("out/suite.yaml").read_text()
    assert not any(secret in text for secret in ("sk-", "secret", str(backend.port)))
    record = yaml.safe_load(text)["made_with"]
    assert {"earpiece", "whisper-normalizer"} <= record["versions"].keys()
    assert record["data"]["a"]["prompts"][0].startswith("Transcribe the audio.")
    model = record["models"]["m"]
    assert (model["root"], model["chunk_seconds"], model["cut"]) == ("/steps/100", 20, "pause")

    def repeat(suite, name, *flags):
        flags = ["--gateway", gateway.url, f"--run={gateway.run}-{name}", *flags]
        status, _, errors = earpiece("eval", "--suite", suite, *flags)
        assert status == 0, errors
        return [line.partition("suite's: ")[2] for line in errors.splitlines() if "differs" in line]

    first = [{**call.json, "api_key": None} for call in backend.calls]
    shutil.copytree(home, copy := home.with_name("copy"))
    (elsewhere := home.with_name("elsewhere")).mkdir()
    monkeypatch.chdir(elsewhere)
    assert repeat(shutil.copy(home / "out/suite.yaml", "."), "same") == []
    again = [{**call.json, "api_key": None} for call in backend.calls[10:]]
    assert (len(again), all(body in first for body in again)) == (10, True)

    middle = len(FROG) // 2
    write({copy / "frog.wav": FROG[:middle] + b"\1\1" + FROG[middle + 2 :]})
    write({copy / "a.jsonl": jsonl(ROWS[0], ROWS[1] | {"text": "blue jay"})})
    write({copy / "out/suite.yaml": text.replace("earpiece: 0", "earpiece: 9")})
    monkeypatch.setattr(backend, "models", [{"id": "m", "root": "/steps/200"}])
    found = repeat(copy / "out/suite.yaml", "other", "--temperature=1")
    assert found.pop(1).startswith("the version of earpiece was 9.")
    assert found == [
        "temperature was 0.0, and is 1.0.",
        "the data set 'a' has other references.",
        "the data set 'norsk' has other audio.",
        "the data set 'quiz' has other audio.",
        "m: root was /steps/100, and is /steps/200.",
    ]


def test_a_runs_own_suite_resumes_it_and_a_users_is_never_overwritten(evaluate, backend):
    assert evaluate("a.jsonl", "--model=m", "--language=de")[0] == 0
    assert evaluate("a.jsonl", "--model=n", "--language=de")[0] == 0
    status, _, errors = evaluate("--suite=out/suite.yaml")
    assert (status, len(backend.calls), "4 of 4 samples are done" in errors) == (0, 4, True)

    write({"suite.yaml": SUITE})
    assert "would overwrite" in evaluate("--suite=suite.yaml", "--output=.")[2]
    assert Path("suite.yaml").read_text() == SUITE


def test_perturbed_runs_end_in_the_paired_loss(evaluate, gateway, backend):
    backend.answer = lambda call: completion(words_in(call.json["messages"]))  # by their length
    words = "a.jsonl", "--model=m", "--perturb=speed:2", "--perturb=phone", "--format=json"
    status, out, errors = evaluate(*words)
    assert (status, len(backend.calls)) == (0, 6), errors
    losses = {one["run"]: one["difference"] for one in json.loads(out)["perturbations"]}
    assert losses == {f"{gateway.run}-speed-2": 0.75, f"{gateway.run}-phone": 0}
    assert parse_suite(Path("out/phone/suite.yaml")).parameters() == {
        "earpiece": {"perturb": "phone"}
    }
    assert (evaluate(*words)[0], len(backend.calls)) == (0, 6)


def test_a_large_suite_resumes_after_a_kill(capsys):
    assert benchmark.main(2000) == 0, capsys.readouterr().out
