"""Whole data sets through a real gateway: their scores, and what the command says."""

import json
from pathlib import Path

import pytest

from tests.support.datasets import FOX, FROG, JAY, cell, jsonl, parquet, words_in, write
from tests.support.shared import shared
from tests.support.upstream import completion

CASES = {
    **dict.fromkeys(("audiofolder", "begin-duration", "canary", "choices", "fleurs", "lhotse"), 2),
    **dict.fromkeys(("folder-with-txt", "librispeech", "ljspeech", "speechbrain", "start-end"), 2),
    "windows-1252": 2,
    "common-voice-open-quote": 3,
    "common-voice-quotation": 3,
}


@pytest.fixture
def evaluate(earpiece, gateway):
    """Returns the stats, the model's entry in them, and what went to standard error."""

    def run(*words):
        flags = ["--model=m", "--format=json", f"--gateway={gateway.url}", f"--run={gateway.run}"]
        status, out, errors = earpiece("eval", *words, *flags)
        assert status == 0, errors
        stats = json.loads(out)
        return stats, stats["agent_metrics"][0], errors

    return run


def hearing(replies):
    """A model that answers by what it hears, and else repeats it."""

    def answer(call):
        words = words_in(call.json["messages"])
        return completion(replies.get(words, words))

    return answer


@pytest.mark.parametrize(("case", "count"), CASES.items())
def test_a_model_that_never_mishears_scores_perfectly(evaluate, backend, case, count):
    replies = {
        "choices": {"red fox": "B", "blue jay": "A creature of the woods."},
        "windows-1252": {"red fox": "réd fox", "blue jay": "blué jay"},
    }
    backend.answer = hearing(replies.get(case, {}))
    _, model, _ = evaluate(shared("data-sets") / case)
    field, perfect = ("mean/accuracy", 1) if case == "choices" else ("corpus_wer", 0)
    assert (model["sample_count"], model[field]) == (count, perfect)


def test_it_shows_what_it_understood_and_can_stop_there(earpiece):
    table = "key,rec,start,end,said,who\nu1,a.wav,0,0.5,Hi [b]you,ann\nu2,a.wav,0.5,1,Bye,bob"
    write({"t.csv": table, "a.wav": FOX})
    columns = ["--column=audio=rec", "--column=text=Said", "--column=group=who"]
    status, _, errors = earpiece("eval", "t.csv", "--model=m", "--dry-run", *columns)
    assert (status, Path("earpiece-results").exists()) == (0, False)
    assert errors.splitlines() == [
        "Layout      table",
        "Tasks       2, in 2 groups",
        "Columns     audio=rec text=said group=who start=start end=end",
        "Ignored     key",
        "Scorer      wer (word and character error rates)",
        "First task  a.wav from 0 s for 0.5 s",
        "  prompt    Transcribe the audio. Reply with the transcript only.",
        "  expected  Hi [b]you",
    ]


def test_multiple_choice_counts_the_replies_that_name_no_option(evaluate, backend):
    backend.answer = hearing(
        {"red fox": "<think>A or B?</think>B", "blue jay": "B", "green frog": "?"}
    )
    question = {"question": "Who?", "choices": ["A jay", "A fox", "A frog"]}
    rows = zip((FOX, JAY, FROG), "BAC", strict=True)
    write({"t.parquet": parquet([{"audio": cell(c), "answer": a, **question} for c, a in rows])})
    _, model, _ = evaluate("t.parquet")
    assert (model["mean/accuracy"], model["mean/unparsed"]) == pytest.approx((1 / 3, 1 / 3))
    assert b"B. A fox" in backend.calls[0].raw


@pytest.mark.parametrize(
    ("language", "references", "replies"),
    [
        (
            "de",
            ["Der rote Fuchs springt über den Zaun.", "Ein Blauhäher sitzt auf dem Dach.", "Ja."],
            ["Der rote Fuchs springt über einen Zaun.", "Ein Häher sitzt auf dem Dach!", ""],
        ),
        (
            "zh",
            ["红狐狸跳过了篱笆。", "蓝鸟坐在屋顶上。", "是"],
            ["红狐狸跳过篱笆。", "鸟在屋顶上。", "是"],
        ),
    ],
)
def test_bleu_and_chrf_equal_sacrebleu(evaluate, backend, language, references, replies):
    from sacrebleu import BLEU, CHRF, sentence_bleu

    backend.answer = hearing(dict(zip(("red fox", "blue jay", "green frog"), replies, strict=True)))
    rows = zip((FOX, JAY, FROG), references, strict=True)
    write({"t.parquet": parquet([{"audio": cell(clip), "text": text} for clip, text in rows])})
    stats, model, _ = evaluate("t.parquet", "--score=bleu", f"--language={language}")
    for field, metric in (("bleu", BLEU(trg_lang=language)), ("chrf", CHRF())):
        expected = metric.corpus_score(replies, [references]).score
        assert model[f"corpus_{field}"] == pytest.approx(expected, abs=1e-9)
        assert str(metric.get_signature()) in json.dumps(stats["signatures"])
    tokenize = "zh" if language == "zh" else "13a"
    pairs = zip(replies, references, strict=True)
    each = [sentence_bleu(reply, [text], tokenize=tokenize).score for reply, text in pairs]
    assert model["mean/bleu"] == pytest.approx(sum(each) / 3, abs=1e-9)


def test_labels_reach_the_gateway(evaluate, backend, gateway):
    backend.answer = hearing({"red fox": "Mr Fox"})
    rows = [
        {"audio": "a.wav", "text": "Mister Fox", "subset": code, "language": code, "id": code}
        for code in ("en", "de")
    ]
    write({"t.jsonl": jsonl(*rows), "a.wav": FOX})
    evaluate("t.jsonl")
    stats = gateway.http.get("/stats", params={"run": gateway.run, "by": "subset"}).json()
    rates = {one["subset"]: one["corpus_wer_whisper"] for one in stats["subset_level_metrics"]}
    assert rates == {"en": 0, "de": 0.5}  # only the English normaliser knows "Mr"
