import base64
import csv
import io
import json

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from earpiece.errors import BadAudio, UsageError
from earpiece.evaluation.clips import with_audio
from earpiece.evaluation.datasets.read import ReadOptions
from earpiece.evaluation.plan import fingerprint
from earpiece.evaluation.tasks import DEFAULT_PROMPT, files_of
from earpiece.tables.cells import is_missing
from tests.support.audio import samples, speechlike
from tests.support.datasets import read_dataset

A, B = speechlike(3, seed=1), speechlike(2, seed=2)
ROWS = [
    {"audio_filepath": "clips/a.wav", "offset": 0.5, "duration": 1.25, "text": "Café, then tea"},
    {"audio_filepath": "clips/b.wav", "offset": 0, "duration": 2, "text": "12"},
]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/a.wav").write_bytes(A)
    (tmp_path / "clips/b.wav").write_bytes(B)

    def read(content, *options):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / "set").write_bytes(text.encode(errors="replace"))
        return read_dataset([str(tmp_path / "set")], ReadOptions(*options))

    return read


def sent_audio(task):
    parts = [p for m in with_audio(task.messages) for p in m["content"] if "input_audio" in p]
    return [base64.b64decode(part["input_audio"]["data"]) for part in parts]


def test_a_nemo_row_sends_its_segment_with_the_default_prompt(read):
    task = read(ROWS).tasks[0]
    assert (task.method, task.expected) == ("wer", ("Café, then tea",))
    assert task.question == DEFAULT_PROMPT
    assert np.array_equal(samples(sent_audio(task)[0]), samples(A)[8000:28000])


def test_a_duration_with_no_offset_cuts_nothing(read):
    [task] = read([{"audio_filepath": "clips/a.wav", "duration": 2.9, "text": ""}]).tasks
    assert sent_audio(task) == [A]
    assert task.expected == ("",)


def test_a_files_first_segment_needs_no_offset(read):
    tasks = read([{**ROWS[0], "offset": None, "duration": 0.5}, ROWS[0]]).tasks
    assert np.array_equal(samples(sent_audio(tasks[0])[0]), samples(A)[:8000])


def test_rows_with_no_audio_get_a_warning(read):
    [warning] = read([ROWS[0], {"question": "Why?", "answer": "So."}]).warnings
    assert warning.startswith("Rows with no audio: 1, first at line 2")


def test_an_offset_past_the_end_is_refused(read):
    [task] = read([{**ROWS[1], "offset": 5}]).tasks
    with pytest.raises(BadAudio, match=r"past the end of clips/b\.wav"):
        with_audio(task.messages)


def test_a_nemo_skills_row_keeps_its_conversation(read):
    paths = [{"path": "clips/a.wav", "duration": 1.0}, {"path": "clips/b.wav"}]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "audio": {"id": "audio_1"}},
        {"role": "user", "content": "Same voice?", "audios": paths},
    ]
    row = {"id": 7.0, "messages": messages, "audio_path": "clips/a.wav", "expected_answer": False}
    [task] = read([row]).tasks
    assert (task.name, task.method, task.expected) == ("7", "exact", ("false",))
    *earlier, question = with_audio(task.messages)
    assert earlier == messages[:2]
    assert [part["type"] for part in question["content"]] == ["input_audio"] * 2 + ["text"]
    assert [file.path.read_bytes() for file in files_of(task.messages)] == [A, B]
    assert read([{**row, "task_type": "ASR-PC"}]).tasks[0].method == "wer"


@pytest.mark.parametrize(
    "part",
    [
        {"type": "audio_url", "audio_url": {"url": "clips/a.wav"}},
        {"type": "audio", "audio": "clips/a.wav"},
        {"type": "audio", "path": "clips\\a.wav"},
        {"type": "input_audio", "input_audio": {"url": "clips/a.wav"}},
        {"type": "input_audio", "input_audio": {"data": base64.b64encode(A).decode()}},
    ],
)
def test_audio_in_a_content_part_is_sent_inline(read, part):
    [task] = read([{"messages": [{"role": "user", "content": [part]}], "answer": "x"}]).tasks
    assert sent_audio(task) == [A]


@pytest.mark.parametrize(
    "saved",
    [
        'audio_filepath,offset,duration,text\nclips/a.wav,0.5,1.25,"Café, then tea"\n'
        "clips/b.wav,0,2,12\n",
        "\ufeffText;Audio Filepath;OFFSET;Duration\r\n\r\n12;clips/b.wav;0;2,0\r\n"
        "Café, then tea;clips\\a.wav;0,5;1,25\r\n",
        [{**ROWS[0], "offset": "0.5", "speaker": 3}, {**ROWS[1], "text": 12, "prompt": ""}],
    ],
)
def test_the_form_of_the_file_changes_nothing(read, saved):
    assert fingerprint(read(saved).tasks) == fingerprint(read(ROWS).tasks)


def test_the_fingerprint_notices_text_prompt_and_audio(read, tmp_path):
    found = [read(ROWS), read([ROWS[0], {**ROWS[1], "text": "13"}]), read(ROWS, None, "Listen.")]
    prints = [fingerprint(manifest.tasks) for manifest in found]
    (tmp_path / "clips/b.wav").write_bytes(speechlike(2, seed=3))
    assert len({*prints, fingerprint(found[0].tasks)}) == 4
    assert len({tuple(task.name for task in manifest.tasks) for manifest in found}) == 1


def test_rows_that_repeat_an_id_are_kept_apart_with_a_warning(read):
    manifest = read([{**ROWS[0], "id": name} for name in ("a", "a", "a#2")])
    assert [task.name for task in manifest.tasks] == ["a", "a#3", "a#2"]
    assert "first at line 2" in manifest.warnings[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"audio_filepath": "c.wav"}, "there is no file"),
        ({"audio_filepath": 3}, "must be a file's path"),
        ({"audio_filepath": None}, "the row's 'audio_filepath' is empty"),
        ({"audio_filepath": None, "rec": "clips/a.wav", "prompt": "Who?"}, "'rec' seems to name"),
        ({"text": None}, "--score none"),
        ({"text": ["a", "b"]}, "one reference"),
        ({"offset": "soon"}, "'offset' is 'soon'"),
        ({"offset": -1}, "Give seconds"),
        ({"offset": "1,500"}, "1500 or 1.500"),
        ({"messages": "Hello"}, "must be a JSON list"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(read, change, cause):
    with pytest.raises(UsageError, match=f"line 2: .*{cause}"):
        read([ROWS[0], {**ROWS[1], **change}])


KEYS = st.sampled_from(
    [
        "audio",
        "audios",
        "audio_url",
        "input_audio",
        "path",
        "url",
        "messages",
        "content",
        "type",
        "text",
        "answer",
        "prompt",
        "offset",
        "id",
        "role",
        "task_type",
        "choices",
        "start",
        "end",
        "language",
        "conversations",
        "responses_create_params",
        "input",
        "supervisions",
        "channel",
        "speaker",
        "split",
        "question",
        "translation",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=4) | st.just("clips/b.wav") | KEYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
REUSED = settings(suppress_health_check=list(HealthCheck), max_examples=150)


@REUSED
@given(st.dictionaries(KEYS, VALUES, max_size=5), st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_row_is_read_or_refused_by_line(read, row, message):
    for given_row in (row, {"messages": [message], "answer": "a", **row}):
        try:
            fingerprint(read([given_row]).tasks)
        except UsageError as error:
            assert "line 1" in str(error)  # noqa: PT017


@REUSED
@given(st.text(st.characters(categories=("L", "N", "P", "Zs")), min_size=1).filter(str.strip))
def test_a_reference_is_the_same_from_csv_and_json(read, text):
    assume(not is_missing(text.strip()))
    table = io.StringIO()
    csv.writer(table).writerows([["audio_filepath", "text"], ["clips/b.wav", text]])
    for content in (table.getvalue(), [{"audio_filepath": "clips/b.wav", "text": text}]):
        assert read(content).tasks[0].expected == (text.strip(),)
