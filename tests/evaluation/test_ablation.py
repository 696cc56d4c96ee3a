"""`earpiece eval --ablate`: does the model listen?"""

import base64
import json
from pathlib import Path

import pytest

from earpiece.evaluation.tasks import parts_of
from tests.support.audio import samples
from tests.support.datasets import (
    FOX,
    JAY,
    cell,
    heard_and_expected,
    parquet,
    read,
    words_in,
    write,
)
from tests.support.upstream import completion


def is_silent(call):
    [part] = [part for part in parts_of(call.json["messages"]) if part["type"] != "text"]
    data = part.get("input_audio", {}).get("data") or part["audio_url"]["url"]
    return not samples(base64.b64decode(data.rpartition(",")[2])).any()


def listener(call):
    """Without audio it says "red fox", which is right for some tasks."""
    return completion("red fox" if is_silent(call) else words_in(call.json["messages"]))


@pytest.mark.parametrize(
    ("column", "extra", "field"),
    [
        ("answer", {"question": "Who?", "choices": ["red fox", "blue jay"]}, "accuracy"),
        ("text", {}, "corpus_wer_whisper"),
    ],
)
def test_it_gives_the_gain_and_saves_the_tasks_that_need_audio(
    earpiece, gateway, backend, column, extra, field
):
    backend.answer = listener
    said = [(JAY, "blue jay")] * 3 + [(FOX, "red fox")] * 2
    rows = [{"id": n, "audio": cell(c), column: text, **extra} for n, (c, text) in enumerate(said)]
    write({"t.parquet": parquet(rows)})
    words = ["eval", "t.parquet", "--model=m", "--ablate=silence", "--output=out", "--format=json"]
    words += [f"--run={gateway.run}", f"--gateway={gateway.url}"]

    status, out, errors = earpiece(*words)

    assert (status, len(backend.calls)) == (0, 10), errors
    [gain] = json.loads(out)["listening_gains"]
    assert (gain["field"], gain["tasks"]) == (field, 5)
    assert gain["ci_low_95"] < 0 < gain["gain"] < gain["ci_high_95"]
    assert gain["gain"] == pytest.approx(0.6)
    assert "Gain from listening for m: 0.6000 (95% interval -0." in errors
    assert gateway.stats(f"{gateway.run}-silence")["requests"]["changes"]["ablated:silence"] == 5

    original, kept = read("t.parquet").tasks[:3], read("out/needs-audio.jsonl")
    assert [found[0] for found in heard_and_expected(kept)] == ["blue jay"] * 3
    for old, new in zip(original, kept.tasks, strict=True):
        for name in ("name", "question", "expected", "method"):
            assert getattr(new, name) == getattr(old, name)

    assert (earpiece(*words)[0], len(backend.calls)) == (0, 10)
    assert len(Path("out/silence/replies.jsonl").read_text().splitlines()) == 5


def test_it_needs_a_score_to_compare(earpiece):
    write({"d/a.wav": FOX})
    status, _, errors = earpiece("eval", "d", "--model=m", "--ablate=noise")
    assert (status, "these tasks are not scored" in errors) == (2, True)


def test_verdicts_gains_and_needy_tasks_take_the_measure_of_the_script(earpiece, gateway, backend):
    """Whisper's normaliser takes each of these replies for one wrong word."""

    def answer(call):
        is_deaf = is_silent(call) or call.json["model"] != "good"
        return completion("他说不知道呀" if is_deaf else "我们去公园吗")

    backend.answer = answer
    rows = [{"id": n, "audio": cell(FOX), "text": "我们去公园吧"} for n in range(8)]
    write({"t.parquet": parquet(rows)})
    words = ["eval", "t.parquet", "--model=good", "--model=bad", "--model=worse", "--output=out"]
    words += ["--ablate=silence", "--format=json", f"--run={gateway.run}"]

    status, out, errors = earpiece(*words, f"--gateway={gateway.url}")

    assert status == 0, errors
    found = json.loads(out)
    assert found["table"]["rows"][0]["model"] == "good"
    gains = [(gain["field"], gain["gain"]) for gain in found["listening_gains"]]
    assert gains == [("corpus_cer", pytest.approx(gain)) for gain in (5 / 6, 0, 0)]
    first, _ = found["comparisons"]
    assert first["p_value_holm"] == pytest.approx(2 * first["p_value"])
    assert "corpus_cer is lower for good than for bad, by 0.8333" in errors
    assert "after Holm's correction" in first["verdict"]
    assert len(read("out/needs-audio.jsonl").tasks) == 8
