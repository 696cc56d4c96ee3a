"""`earpiece stats`, `compare` and `export`, with a gateway and with none running."""

import csv
import io
import itertools
import json
import re
from pathlib import Path

import pytest

from earpiece.reports.wording import number
from tests.support.audio import speechlike
from tests.support.chat import audio_part

ODD = "[red]b|\x1b[2J"
TASKS = ["=1+1", "007", "café\u2028;@x", "plain"]
FORMATS = ("table", "markdown", "csv", "json")
REWARDS = {"a": [1, 1, 1, 0], ODD: [0, 0, 1, 0]}


def fill(gateway):
    rows = []
    for model, rewards in REWARDS.items():
        for repeat in range(2):
            for task, reward in zip(TASKS, rewards, strict=True):
                labels = {"run": "r", "task": task, "repeat": repeat}
                gateway.chat(model=model, earpiece=labels).raise_for_status()
                rows.append({**labels, "model": model, "scores": {"reward": reward}})
    gateway.http.post("/scores", json=rows).raise_for_status()


@pytest.fixture(scope="module")
def gateway(servers):
    gateway = servers.gateway(upstream=servers.upstream().url)
    gateway.chat(earpiece={"run": "older"})
    fill(gateway)
    return gateway


@pytest.fixture(params=["named", "stored"])
def report(request, earpiece, gateway):
    source = (
        ["--gateway", gateway.url] if request.param == "named" else ["--config", gateway.config]
    )
    return lambda *words: earpiece(*words, *source)


def table(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_stats_gives_the_newest_run_as_the_gateway_does(report, gateway):
    status, out, errors = report("stats", "--format=json")
    assert (status, json.loads(out)) == (0, gateway.stats("r"))
    assert "Others: older" in errors


def across_tasks(entry):
    ends = (number(entry[f"ci_{end}_95_across_tasks/reward"]) for end in ("low", "high"))
    return f"[{', '.join(ends)}]"


def test_a_table_shows_both_intervals_and_names_as_text(report, gateway):
    out = report("stats", "r")[1]
    lines = [" ".join(line.split()) for line in out.splitlines()]
    of_odd, of_a = map(across_tasks, gateway.stats("r")["agent_metrics"])
    assert lines[lines.index("Means: a") + 2] == f"reward 0.7500 [0.7500, 0.7500] {of_a}"
    odd = lines.index(r"Means: [red]b|\x1b[2J")
    assert lines[odd + 2] == f"reward 0.2500 [0.2500, 0.2500] {of_odd}"
    assert "\x1b" not in out


def test_markdown_escapes_names(report):
    out = report("stats", "r", "--format=markdown")[1]
    assert r"| reward | \[red\]b\|\\x1b\[2J | 0.2500 | [0.2500, 0.2500] |" in out


def test_csv_keeps_full_precision(report, gateway):
    [expected] = gateway.stats("r", model="a")["agent_metrics"]
    first = table(report("stats", "--run=r", "--model=a", "--format=csv")[1])[0]
    assert float(first["ci_low_95_across_tasks"]) == expected["ci_low_95_across_tasks/reward"]
    rows = table(report("stats", "r", "--model=a", "--by=task", "--format=csv")[1])
    assert {row["task"]: float(row["reward"]) for row in rows}["plain"] == 0


def test_compare_finds_the_two_models(report):
    found = json.loads(report("compare", "r", "--model=a", "--format=json")[1])
    assert (found["other_model"], found["tasks"], found["difference"]) == (ODD, 4, 0.5)
    assert "No clear difference in reward" in report("compare", "r")[1]
    [row] = table(report("compare", "r", "--model", ODD, "--model=a", "--format=csv")[1])
    assert (float(row["difference"]), row["other_ablated"]) == (-0.5, "")


def test_export_writes_the_records(report, gateway):
    out = report("export", "r")[1]
    assert [json.loads(line) for line in out.splitlines()] == gateway.records("r")


def test_exported_text_stays_text_in_a_spreadsheet(report):
    assert report("export", "r", "--model=a", "-o", "r.csv")[0] == 0
    assert [path.name for path in Path().iterdir()] == ["r.csv"]
    rows = table(Path("r.csv").read_text("utf-8-sig"))
    assert [row["task"] for row in rows] == ["'=1+1", "'007", r"café\u2028;@x", "plain"] * 2
    assert (rows[0]["total_tokens"], rows[0]["stream"], rows[0]["cost"]) == ("10", "False", "")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["stats", "nope"], "older"),
        (["stats", "r", "--model=nope"], "has no model"),
        (["export", "r", "--model=nope"], "has no model"),
        (["export", "r", "-o", "absent/r.csv"], "Cannot write"),
        (["compare", "r", "--field=rewrd"], "Did you mean 'reward'?"),
        (["compare", "older"], "--other-run"),
    ],
)
def test_mistakes_are_explained(report, words, said):
    status, out, errors = report(*words)
    assert (status, out) == (2, "")
    assert said in errors
    assert "\x1b" not in errors


def test_with_no_records_nothing_is_created(earpiece, home):
    status, _, errors = earpiece("stats")
    assert (status, list(home.iterdir())) == (2, [])
    assert "--gateway" in errors


def test_redis_is_read_with_no_gateway(earpiece, home, serve, upstream, redis_server):
    gateway = serve(upstream=upstream.url, redis_url=redis_server.url)
    fill(gateway)
    expected = gateway.stats("r")
    gateway.stop()
    out = earpiece("stats", "r", "--redis-url", redis_server.url, "--format=json")[1]
    assert (json.loads(out), list(home.iterdir())) == (expected, [])

    redis_server.stop()
    status, out, errors = earpiece("export", "r", "--config", gateway.config)
    assert (status, len(out.splitlines())) == (1, 16)
    assert "partial view" in errors


def test_a_closed_pipe_ends_the_export_quietly(spawn, gateway):
    process = spawn("export", "r", "--config", gateway.config)
    process.stdout.close()
    assert process.stderr.read() == ""


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_an_export_with_a_column_added_is_posted_back(earpiece, serve, upstream, form):
    gateway = serve(upstream=upstream.url)
    for task in TASKS:
        gateway.chat(earpiece={"run": "2026", "task": task, "subset": "007"})
    out = earpiece("export", "2026", f"--format={form}", "--gateway", gateway.url)[1]
    lines = out.splitlines()
    if form == "csv":
        lines = [
            f"{line},{cell}" for line, cell in zip(lines, ["reward", 1, 0, 1, ""], strict=True)
        ]
    else:
        lines[:3] = [f'{line[:-1]}, "reward": {n}}}' for line, n in zip(lines, "101", strict=False)]
    reply = gateway.http.post("/scores", content="\n".join(lines)).json()
    assert reply["stored"] == 3
    assert {"latency_s", "status", "time"} <= set(reply["ignored"])
    (entry,) = gateway.stats("2026", by="subset")["subset_level_metrics"]
    assert (entry["subset"], entry["sample_count"], entry["mean/reward"]) == ("007", 4, 2 / 3)


def test_tables_lead_with_the_papers_figure_and_split_by_subset(earpiece, serve, upstream):
    gateway = serve(upstream=upstream.url)
    for model, (subset, reference) in itertools.product("ab", [("x", "Hi there"), ("y", "Um, hi")]):
        labels = {"task": subset, "subset": subset, "reference": reference, "language": "en"}
        gateway.chat(model=model, earpiece=labels).raise_for_status()

    def lines(*words):
        return [line.split() for line in earpiece(*words, "--gateway", gateway.url)[1].splitlines()]

    means = lines("stats")
    assert means[4][:2] == ["corpus_wer_whisper", "0.3333"]
    assert "after Whisper's normaliser, the figure that papers" in " ".join(itertools.chain(*means))
    assert [row[:3] for row in lines("stats", "--by=subset")[4:6]] == [
        ["corpus_wer_whisper", "x", "0.0000"],
        ["corpus_wer_whisper", "y", "1.000"],
    ]
    assert ["corpus_wer_whisper", "0.5000"] in lines("stats", "--by=subset")
    assert lines("compare")[0] == ["corpus_wer_whisper:", "a", "minus", "b"]
    assert lines("stats", "--format=csv")[1][0].startswith('"corpus_wer_whisper"')
    assert lines("compare", "--format=csv")[1][0].split(",")[4] == '"corpus_wer_whisper"'


def test_a_tables_mean_is_the_centre_of_its_interval_across_tasks(earpiece, gateway):
    rows = [(f"t{n}", r, n < 20) for n in range(40) for r in range(4 if n < 20 else 1)]
    body = "model,task,repeat,reward\n" + "".join(f"a,{t},{r},{x}\n" for t, r, x in rows)
    gateway.http.post("/scores?run=unequal", content=body).raise_for_status()
    out = earpiece("stats", "unequal", "--gateway", gateway.url)[1]
    (entry,) = gateway.stats("unequal")["agent_metrics"]
    gateway.http.delete("/runs/unequal").raise_for_status()
    headings, row = (" ".join(line.split()) for line in out.splitlines()[3:5])
    assert headings.endswith("95% across tasks mean across repeats")
    assert row == f"reward 0.5000 [0.4772, 1.273] {across_tasks(entry)} 0.8750"


def test_every_format_ranks_on_the_same_tasks(report, gateway):
    rewards = {"steady": [1] * 8 + [0] * 4, "quitter": [1] * 5 + [0]}
    rows = (f"{model},t{n},{x}\n" for model, own in rewards.items() for n, x in enumerate(own))
    gateway.http.post("/scores?run=quit", content="model,task,reward\n" + "".join(rows))
    out = {form: report("stats", "quit", f"--format={form}") for form in FORMATS}
    ranking = gateway.http.get("/stats/table?run=quit").json()
    gateway.http.delete("/runs/quit").raise_for_status()

    assert [row["model"] for row in ranking["rows"]] == ["steady", "quitter"]
    assert json.loads(out["json"][1])["table"] == ranking
    means = [(row["model"], float(row["mean"]), row["tasks"]) for row in table(out["csv"][1])]
    assert means == [("steady", 1, "6"), ("quitter", pytest.approx(5 / 6), "6")]
    assert "quitter is incomplete" in out["csv"][2]
    for text in (out["table"][1], out["markdown"][1]):
        assert "0.6667" not in text
        ranked = text.partition("Ranking, best first")[2].replace("|", " ")
        assert re.search(r"steady +1.000 .* 6 +0 +yes.*\n.*quitter +0.8333 .* incomplete", ranked)


def test_copies_with_other_audio_are_compared_only_if_asked(report, gateway):
    for run, seconds in {"clean": 1, "noisy": 2}.items():
        messages = [{"role": "user", "content": [audio_part(speechlike(seconds))]}]
        labels = {"run": run, "task": "t", "reference": "hi"}
        gateway.chat(messages=messages, earpiece=labels).raise_for_status()
    words = ["compare", "noisy", "--other-run=clean", "--format=json"]
    refused, asked = report(*words), report(*words, "--different-audio")
    for run in ("clean", "noisy"):
        gateway.http.delete(f"/runs/{run}").raise_for_status()
    assert (refused[0], "--different-audio" in refused[2]) == (2, True)
    assert json.loads(asked[1])["tasks"] == 1


def test_a_flag_states_which_way_is_better(report, gateway):
    rows = (f"{model},t{n},{x}\n" for model, x in {"a": 0.6, "b": 0.1}.items() for n in range(9))
    gateway.http.post("/scores?run=drift", content="model,task,drift\n" + "".join(rows))
    unknown, stated = (report("stats", "drift", *w)[1] for w in ([], ["--lower-is-better=drift"]))
    compared = report("compare", "drift", "--lower-is-better=drift", "--format=json")[1]
    gateway.http.delete("/runs/drift").raise_for_status()
    assert ("Models, not ranked" in unknown, "yes" in unknown) == (True, False)
    assert re.search(r"best first\n.*\n +drift +b .* yes\n +drift +a .* no\n", stated)
    assert json.loads(compared)["lower_is_better"] is True
