"""`earpiece table`, `earpiece errors` and the gate of `earpiece compare`, on a real gateway."""

import csv
import io
import json
from contextlib import redirect_stderr, redirect_stdout

import pytest
from aiohttp import web

from earpiece.cli import main
from tests.reports.desk import scored
from tests.reports.test_table import rewards
from tests.support.audio import speechlike
from tests.support.chat import audio_part
from tests.support.gateway import wait_for
from tests.support.upstream import completion


@pytest.fixture(params=["named", "stored"])
def report(request, earpiece, gateway):
    source = (
        ["--gateway", gateway.url] if request.param == "named" else ["--config", gateway.config]
    )
    return lambda command, *words: earpiece(command, gateway.run, *words, *source)


def post(gateway, rows, path="/scores"):
    gateway.http.post(path, params={"run": gateway.run}, json=rows).raise_for_status()


@pytest.mark.parametrize("form", ["table", "markdown", "latex", "csv"])
def test_the_route_serves_the_text_that_the_command_prints(gateway, report, form):
    post(
        gateway,
        rewards("a_1", [1, 1, 0], "é", "accuracy") + rewards("b", [1, 0, 0], "é", "accuracy"),
    )
    served = gateway.http.get("/stats/table", params={"run": gateway.run, "format": form})
    assert report("table", "--format", form) == (0, served.text, "")
    assert ("0.666" if form == "csv" else "66.67") in served.text


def test_errors_are_split_by_cause_and_confusions_need_the_texts(gateway, backend, report):
    def transcribe(seconds, reference, *replies, **options):
        left = list(replies)
        backend.answer = lambda call: completion(left.pop(0))
        content = [audio_part(speechlike(seconds)), {"type": "text", "text": "Transcribe this."}]
        options |= {"reference": reference, "task": reference, "cut": "fixed", "chunk_seconds": 30}
        gateway.chat(content, earpiece=options).raise_for_status()

    transcribe(35, "the cat sat down the cat sat up", *["the hat sat down"] * 2, capture=True)
    transcribe(36, "we ran home we ran off", *["we ran off"] * 2)
    transcribe(1, "they left", "they left. " + "Thank you. " * 20)
    backend.answer = lambda call: web.json_response({"error": {"message": "No."}}, status=422)
    gateway.chat(earpiece={"reference": "what was that"})

    def split():
        found = json.loads(report("errors", "--format", "json")[1])
        return found["confusions"] and found

    found = wait_for(split)
    assert (found["substitutions"], found["deletions"], found["insertions"]) == (4, 3, 40)
    assert found["causes"] == {"failed": 3, "loop": 40, "cut": 1, "other": 3}
    assert found["confusions"] == [
        {"reference": "cat", "reply": "hat", "count": 2},
        {"reference": "up", "reply": "down", "count": 1},
    ]
    assert found["warning_codes"] == ["no_texts"]
    printed = report("errors", "--model", "m")[1]
    assert "47 word errors" in printed
    assert ["refused", "3"] in [line.split()[:2] for line in printed.splitlines()]


def test_requests_with_the_option_perturb_give_a_loss(gateway, backend):
    for suffix, extra, reply in (
        ("", {}, "the red fox"),
        ("-phone", {"perturb": "phone"}, "the fox"),
    ):
        backend.answer = lambda call, reply=reply: completion(reply)
        for seconds in (1, 2):
            options = {"reference": "the red fox", **extra}
            headers = {"x-earpiece-run": gateway.run + suffix}
            content = [audio_part(speechlike(seconds))]
            gateway.chat(content, earpiece=options, headers=headers).raise_for_status()
    (loss,) = gateway.http.get("/stats/table", params={"run": gateway.run}).json()["perturbations"]
    assert (loss["perturb"], loss["tasks"], loss["difference"]) == (
        "phone",
        2,
        pytest.approx(1 / 3),
    )
    text = gateway.http.get("/stats/table", params={"run": gateway.run, "format": "csv"}).text
    clean, phone = csv.DictReader(io.StringIO(text))
    assert (clean["perturb"], phone["perturb"]) == ("", "phone")
    assert float(phone["difference_ci_high_95"]) == loss["ci_high_95"]


def test_a_command_writes_to_any_stream_of_text(gateway):
    post(gateway, rewards("a", [1, 0], "all", "accuracy"))
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()):
        assert main(["table", gateway.run, "--format", "csv", "--gateway", gateway.url]) == 0
    assert "0.5" in out.getvalue()


GOOD, POOR = [1] * 36 + [0] * 4, [1] * 16 + [0] * 24


@pytest.mark.parametrize(
    ("name", "a", "b", "margin", "status", "reason"),
    [
        ("accuracy", POOR, GOOD, [], 3, "a is clearly worse than b in accuracy"),
        ("accuracy", POOR, GOOD, [0.1], 3, "by more than 0.1000 (10.00 points)"),
        ("accuracy", POOR, GOOD, [0.45], 0, "It may lose up to"),
        ("der", [1] * 2 + [0] * 10, [0] * 12, [], 4, "cannot rule out a loss"),
        ("accuracy", GOOD, POOR, [], 0, "Passed"),
        ("accuracy", GOOD, GOOD, [], 0, "Passed"),
        ("error_rate", GOOD, POOR, [], 3, "Failed"),
        ("error_rate", POOR, GOOD, [], 0, "Passed"),
        ("flavour", GOOD, POOR, [], 4, "--higher-is-better flavour"),
        ("accuracy", [1], [1], [], 4, "too few tasks"),
        ("accuracy", [0] * 5, [1] * 5, [], 4, "too few tasks"),
        ("accuracy", [1, 0] * 4, [1] * 8, [], 4, "8 cannot rule out a loss"),
        ("accuracy", GOOD[:30], GOOD, [], 4, "10 tasks have a value on one side only"),
        ("accuracy", POOR[:36], GOOD, [], 3, "Failed"),
    ],
)
def test_the_gate(gateway, earpiece, name, a, b, margin, status, reason):
    post(gateway, rewards("a", a, name=name) + rewards("b", b, name=name))
    words = ["--gateway", gateway.url, "--format", "json", "--fail-if-worse", *margin]
    found, out, said = earpiece("compare", gateway.run, *words)
    assert (found, json.loads(out)["model"]) == (status, "a")
    assert reason in said


@pytest.mark.parametrize("fate", ["unsent", "failed", "unscored", "other_scorer"])
def test_what_both_sides_lack_does_not_pass_the_gate(gateway, report, fate):
    post(gateway, rewards("a", GOOD) + rewards("b", GOOD))
    for model in "ab":
        if fate == "unscored":
            gateway.chat(model=model, earpiece={"task": "late"}).raise_for_status()
        elif fate == "other_scorer":
            post(gateway, [scored("late", model=model, accuracy=1)])
        else:
            post(gateway, [{"model": model, "task": "late", "fate": fate}], "/plan")
    status, _, said = report("compare", "--fail-if-worse")
    assert (status, "1 sample of a" in said) == (4, True)
    chosen = report("compare", "--field", "reward", "--fail-if-worse")[0]
    assert chosen == (0 if fate == "other_scorer" else 4)


@pytest.mark.parametrize("margin", ["nan", "inf", "-0.1", "1%", "my-run"])
def test_a_margin_is_a_number(earpiece, capsys, margin):
    with pytest.raises(SystemExit, match="2"):
        earpiece("compare", "--fail-if-worse", margin)
    assert "such as 0.01" in capsys.readouterr().err
