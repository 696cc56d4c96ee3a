"""The model is asked what the user and the data set meant, or the command asks for a flag."""

from pathlib import Path

import pytest

from earpiece.errors import UsageError
from earpiece.evaluation.tasks import DEFAULT_PROMPT
from tests.support.datasets import FOX, cell, jsonl, parquet, read, write

CLIP = {"audio": "a.wav"}


@pytest.fixture(autouse=True)
def _clip(home):
    write({"a.wav": FOX})


def read_rows(*rows, **options):
    write({"t.jsonl": jsonl(*(CLIP | row for row in rows))})
    return read("t.jsonl", **options)


def chat(question, reply):
    turns = [("user", question), ("assistant", reply)]
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


@pytest.mark.parametrize(
    ("row", "options", "wanted"),
    [
        ({"text": "x", "prompt": "What is said?"}, {}, ("transcript", "wer", "x")),
        ({"text": "x"}, {"prompt": "Listen."}, ("transcript", "wer", "x")),
        ({"answer": "x", "prompt": "Transkribiere das."}, {}, ("transcript", "wer", "x")),
        ({"answer": "x", "question": "Translate into German."}, {}, ("translation", "bleu", "x")),
        ({"answer": "x", "text": "y", "question": "Who?"}, {}, ("answer", "exact", "x")),
        ({"answer": "x"}, {"prompt": "Reply with one word."}, ("answer", "exact", "x")),
        ({"answer": "x", "text": "y"}, {"method": "wer"}, ("transcript", "wer", "y")),
        ({"text": "x"}, {"method": "exact"}, ("transcript", "exact", "x")),
        (
            {"translation": "x"},
            {"method": "judge", "language": "de"},
            ("translation", "judge", "x"),
        ),
        (chat("请转写这段音频", "x"), {}, ("transcript", "wer", "x")),
        (chat("Translate the speech into French.", "x"), {}, ("translation", "bleu", "x")),
        (chat("Which animal is it?", "x"), {"method": "judge"}, ("answer", "judge", "x")),
    ],
)
def test_the_prompt_chooses_the_scorer_and_the_reference(row, options, wanted):
    [task] = read_rows(row, **options).tasks
    assert (task.intent, task.method, *task.expected) == wanted


@pytest.mark.parametrize(
    ("row", "options", "flag"),
    [
        (chat("Which animal is it?", "A fox"), {}, "--score"),
        (chat("Tell me about this.", "A fox"), {}, "--score"),
        ({"text": "x", "question": "Wer spricht?"}, {}, "--score"),
        ({"text": "x"}, {"prompt": "Summarise the clip."}, "--score"),
        ({"text": "x", "prompt": "Translate into German."}, {}, "--column translation="),
        ({"answer": 4}, {}, "--prompt"),
        ({"answer": 4, "question": " "}, {"method": "judge"}, "--prompt"),
        ({"answer": 4, "text": "two and two", "question": float("nan")}, {}, "--prompt"),
        ({"translation": "红狐狸", "locale": "en"}, {}, "--language"),
        ({"answer": 4, "prompt": "Be brief.", "question": "Who?"}, {}, "prompt=prompt,question"),
        ({"text": "Red fox.", "prompt": "red fox"}, {}, "--column ignore=prompt"),
    ],
)
def test_a_guess_is_refused_with_the_flag_that_settles_it(row, options, flag):
    with pytest.raises(UsageError, match=f"line 1: .*{flag}"):
        read_rows(row, **options)


def test_two_columns_make_one_prompt():
    row = {"answer": 4, "prompt": "Be brief.", "question": "Who?"}
    [task] = read_rows(row, columns={"prompt": ("question", "prompt")}).tasks
    assert task.question == "Who?\nBe brief."


def test_a_typed_prompt_reaches_every_row_that_has_none():
    bare = {"messages": [{"role": "user", "content": ""}], "answer": "x"}
    rows = [{"answer": "x", "question": "Old?"}, {"answer": "x", "id": 1}, bare]
    dataset = read_rows(*rows, prompt="New?")
    assert [task.question.strip() for task in dataset.tasks] == ["Old?", "New?", "New?"]
    assert "keep their own prompt despite --prompt: 1" in dataset.warnings[0]
    [task] = read_rows(rows[0], prompt="New?", columns={"ignore": ("question",)}).tasks
    assert task.question == "New?"


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [
        ({"prompt": "Transcribe."}, {"prompt": "New"}, "--prompt would .*--column ignore=prompt"),
        (chat("Transcribe.", "x"), {"prompt": "New"}, "--prompt would have no effect"),
        ({}, {"header": ("a", "b")}, "--header would have no effect"),
        ({}, {"split": "test"}, "--split: .*name no split"),
        ({}, {"encoding": "klingon"}, "--encoding: 'klingon' is unknown"),
        ({"dur": 1}, {"columns": {"duration": ("dur",)}}, "duration=dur would .*without a start"),
        (
            chat("Transcribe.", "x") | {"q": "Hm?"},
            {"columns": {"prompt": ("q",)}},
            "prompt=q would",
        ),
    ],
)
def test_a_flag_that_would_have_no_effect_is_refused(row, options, cause):
    with pytest.raises(UsageError, match=cause):
        read_rows({"text": "x"} | row, **options)


@pytest.mark.parametrize("options", [{"audio_dir": Path()}, {"encoding": "cp1250"}])
def test_flags_for_files_are_refused_where_the_clips_are_inside(options):
    write({"t.parquet": parquet([{"audio": cell(FOX), "text": "x"}])})
    assert read("t.parquet").tasks[0].question == DEFAULT_PROMPT
    with pytest.raises(UsageError, match="would have no effect"):
        read("t.parquet", **options)


def test_the_tokeniser_follows_all_references_whatever_the_limit():
    rows = [{"prompt": "Translate.", "translation": text} for text in ("OK", *["红色的狐狸"] * 3)]
    assert [task.tokeniser for task in read_rows(*rows, limit=1).tasks] == ["zh"]
