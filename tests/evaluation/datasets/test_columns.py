"""Which column plays which role, and the flags that settle it."""

from pathlib import Path

import pytest

from earpiece.errors import BadAudio, UsageError
from earpiece.evaluation import clips
from earpiece.evaluation.plan import RunPlan
from tests.support.datasets import FOX, JAY, RECORDING, heard_and_expected, jsonl, read, write

QUESTION = {"audio": "a.wav", "question": "Who?"}
ASKED = "Who?\nA. An owl\nB. A fox\nAnswer with the letter of the right option."


@pytest.fixture(autouse=True)
def _clips(home):
    write({"a.wav": FOX, "b.wav": JAY, "rec.wav": RECORDING})


def read_rows(*rows, **options):
    write({"t.jsonl": jsonl(*rows)})
    return read("t.jsonl", **options)


@pytest.mark.parametrize(
    ("column", "value", "flag"),
    [
        ("start_ms", 1000, "start=start_ms"),
        ("Segment Start", "1,5", "start=segment_start"),
        ("Start (s)", 1, r"start=start_\(s\)"),
        ("stop", 2, "end=stop"),
        ("end", 2, "end=end"),
        ("candidates", ["a", "b"], "choices=candidates"),
        ("mic_channel", 1, "channel=mic_channel"),
        ("option1", "a", "choices=option1"),
        ("second_clip", "b.wav", "audio=second_clip"),
        ("others", [{"path": "b.wav"}], "audio=others"),
    ],
)
def test_an_unused_column_that_matters_stops_the_run(column, value, flag):
    row = {"audio": "a.wav", "text": "red fox", column: value}
    with pytest.raises(UsageError, match=f"line 1: .*--column {flag} .*--column ignore="):
        read_rows(row)
    name = column.lower().replace(" ", "_")
    dataset = read_rows(row, columns={"ignore": (name,)})
    assert (dataset.ignored, heard_and_expected(dataset)) == ([name], [("red fox", "red fox")])


def test_a_rows_times_cut_the_clip_in_its_messages():
    messages = [{"role": "user", "content": "Say it.", "audio": {"path": "rec.wav"}}]
    row = {"messages": messages, "audio_path": "rec.wav", "start": 1, "end": 2, "text": "red fox"}
    assert heard_and_expected(read_rows(row)) == [("red fox", "red fox")]
    with pytest.raises(UsageError, match="'audio_path' seems to name audio"):
        read_rows(row | {"audio_path": "b.wav"})


def test_a_start_with_an_unknown_length_stops_the_run():
    with pytest.raises(UsageError, match="--column duration=length"):
        read_rows({"audio": "rec.wav", "start": 1, "length": 1, "text": "red fox"})


def test_harmless_columns_are_only_listed():
    rest = {"duration": 0.5, "original": "/old/a.mp3", "answer_start": 7, "from": "Oslo", "dur": 1}
    dataset = read_rows({"audio": "a.wav", "text": "red fox", **rest})
    assert (dataset.ignored, dataset.columns) == (
        list(rest),
        {"audio": ["audio"], "text": ["text"]},
    )


def test_flags_name_the_columns_the_header_and_the_folder():
    write({"lists/t.txt": "x|rec.wav|1|2.5|blue jay|wrong|ann\n"})
    header = ("key", "rec", "t0", "t1", "said", "answer", "who")
    roles = ("id", "audio", "start", "end", "text", None, "group")
    columns = {role: (name,) for role, name in zip(roles, header, strict=True) if role}
    dataset = read("lists/t.txt", header=header, columns=columns, audio_dir=Path())
    assert heard_and_expected(dataset) == [("blue jay", "blue jay")]
    assert (dataset.tasks[0].name, dataset.tasks[0].group, dataset.ignored) == (
        "x",
        "ann",
        ["answer"],
    )


def test_a_role_can_take_several_columns_or_a_nested_one():
    row = {"one": "b.wav", "two": "a.wav", "meta": {"Said": "both"}}
    dataset = read_rows(row, columns={"audio": ("one", "two"), "text": ("meta.said",)})
    assert heard_and_expected(dataset) == [("blue jay red fox", "both")]
    with pytest.raises(
        UsageError, match=r"text=mata: no row has a value there. Did you mean 'meta'"
    ):
        read_rows(row, columns={"text": ("mata",)})


def test_a_limit_takes_the_first_rows_or_a_seeded_draw():
    rows = [{"id": n, "audio": "a.wav", "text": "x"} for n in range(50)]

    def ids(**options):
        return [int(task.name) for task in read_rows(*rows, **options).tasks]

    assert ids(limit=3) == [0, 1, 2]
    assert len(drawn := ids(limit=3, seed=0)) == 3
    assert drawn == sorted(ids(limit=3, seed=0)) != ids(limit=3, seed=1) != [0, 1, 2]
    assert ids(seed=1) == ids(limit=99, seed=1) == list(range(50))


@pytest.mark.parametrize(
    "form",
    [
        {"choices": ["An owl", "A fox"], "answer": "a fox."},
        {"choices": ["An owl", "A fox"], "answer": "'A fox!'"},
        {"choices": '["An owl", "A fox"]', "answer": "B"},
        {"options": "['An owl', 'A fox']", "answer": "(b)"},
        {"choices": ["(A) An owl", "(B) A fox"], "answer": "(B) A fox"},
        {"choices": "A. An owl\nB. A fox", "answer": "B. A fox"},
        {"choices": {"B": "A fox", "A": "An owl"}, "answer": "B"},
        {"choice_a": "An owl", "choice_b": "A fox", "choice_c": None, "answer_gt": "A fox"},
        {"question": ASKED, "choices": ["An owl", "A fox"], "answer": "B"},
    ],
)
def test_choices_in_any_form_reach_the_model_once(form):
    [task] = read_rows(QUESTION | form).tasks
    assert (task.method, task.question, task.expected) == ("choice", ASKED, ("B. A fox",))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"choices": ["x", "y"], "answer": 1}, "may count from 0 or from 1"),
        ({"choices": ["x", "y"], "answer": "C"}, "none of the choices"),
        ({"choices": ["x", "y"], "answer": "A. y"}, "none of the choices"),
        ({"choices": ["5", "C"], "answer": "-5"}, "none of the choices"),
        ({"choices": "x, y", "answer": "x"}, "list of 2 to 26"),
        ({"choice_b": "x", "choice_c": "y", "answer": "B"}, "none empty"),
        ({"start": 2, "end": 2, "text": "x"}, "not after its start"),
        ({"start_time": "2024-05-01", "text": "x"}, "ignore=start_time"),
        ({"start": "0,5", "end": "1.250", "text": "x"}, "can be read in two ways"),
    ],
)
def test_a_doubtful_row_is_refused(change, cause):
    with pytest.raises(UsageError, match=f"line 1: .*{cause}"):
        read_rows(QUESTION | change)


@pytest.mark.parametrize(
    ("task_type", "method"),
    [
        *((name, "wer") for name in ("ASR", "ASR_LEADERBOARD", "Multilingual-ASR", "CER")),
        *((name, "bleu") for name in ("AST", "Translation", "Multilingual-AST")),
        *((name, "exact") for name in ("qa", "podcast")),
    ],
)
def test_a_task_type_chooses_the_scorer(task_type, method):
    row = {**QUESTION, "expected_answer": "x", "task_type": task_type}
    [task] = read_rows(
        row | {"extra_fields": {"src_lang": "en_us", "tgt_lang": "cmn_hans_cn"}}
    ).tasks
    language = {"wer": "en_us", "bleu": "cmn_hans_cn"}.get(method)
    assert (task.method, task.language) == (method, language)


def test_a_hallucination_row_expects_silence():
    [task] = read_rows({**QUESTION, "expected_answer": "", "task_type": "Hallucination"}).tasks
    assert (task.method, task.expected) == ("wer", ("",))


def test_a_segment_that_lacks_its_end_gets_a_warning():
    rows = [{"audio": "rec.wav", "start": start, "text": "x"} for start in (0, 2)]
    [warning] = read_rows(*rows).warnings
    assert warning.startswith("Segments with no end that run over later ones: 1, first at line 1")


def test_times_in_milliseconds_do_not_send_the_whole_file():
    dataset = read_rows({"audio": "rec.wav", "start": 0, "end": 1000, "text": "red fox"})
    with pytest.raises(BadAudio, match="Are the times in seconds"):
        heard_and_expected(dataset)


def test_each_recording_is_decoded_once_even_if_it_is_damaged(monkeypatch):
    write({f"{n}.wav": RECORDING if n else b"not audio" for n in range(6)})
    rows = [
        {"audio": f"{n % 6}.wav", "start": n / 20, "duration": 1, "text": ""} for n in range(60)
    ]
    plan, decoded, decode = RunPlan("r", read_rows(*rows).tasks, ["m"], 1), [], clips.decode
    monkeypatch.setattr(clips, "decode", lambda *given: decoded.append(1) or decode(*given))
    failed = 0
    for sample in plan.samples():
        try:
            plan.request(sample)
        except BadAudio:
            failed += 1
    assert (len(decoded), failed) == (6, 10)
