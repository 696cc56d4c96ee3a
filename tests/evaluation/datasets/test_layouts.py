"""Each layout as it is downloaded: the right audio is sent, beside the right reference."""

import base64
import gzip
import json
from dataclasses import replace
from pathlib import Path

import pytest

from earpiece.errors import UsageError
from earpiece.evaluation.datasets.layouts import LAYOUTS
from earpiece.evaluation.tasks import DEFAULT_PROMPT, files_of
from tests.support.datasets import (
    FOX,
    JAY,
    RECORDING,
    cell,
    heard_and_expected,
    jsonl,
    parquet,
    read,
    tar,
    write,
)

pytestmark = pytest.mark.usefixtures("home")

RIGHT = [("red fox", "red fox"), ("blue jay", "blue jay")]
CLIPS = {"d/a.wav": FOX, "d/b.wav": JAY}
PAIRS = [("a.wav", FOX, "red fox"), ("b.wav", JAY, "blue jay")]
BESIDE = {"a.wav": FOX, "a.txt": "red fox\n", "b.txt": "\ufeffblue jay\r\n", "b.wav": JAY}
LIBRISPEECH = {
    "test-clean/19/198/19-198-0000.flac": FOX,
    "test-clean/19/198/19-198.trans.txt": "19-198-0000 red fox\n",
    "test-clean/26/495/26-495.trans.txt": "26-495-0000 blue jay\n",
    "test-clean/26/495/26-495-0000.flac": JAY,
    "README.TXT": "About the corpus",
}
SPONTANEOUS = "client_id\taudio_file\tprompt\ttranscription\tlanguage\tsplit\n"
SOURCE = {"type": "file", "channels": [0], "source": "d/rec.wav"}
LHOTSE_RECORDING = {"id": "rec", "sources": [SOURCE], "duration": 4.5}


def within(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def cut(start, duration, *texts, **changes):
    spoken = [{"start": -n, "text": text} for n, text in enumerate(reversed(texts))]
    fields = {"id": f"c{start}", "start": start, "duration": duration, "supervisions": spoken}
    return {**fields, "recording": LHOTSE_RECORDING, "type": "MonoCut", **changes}


def gym_row(name, text, **metadata):
    content = [{"type": "input_text", "text": "Transcribe the audio."}]
    request = {"input": [{"role": "user", "content": content}], "metadata": metadata}
    labels = {"sample_id": name, "subset_for_metrics": "clean"}
    return {"responses_create_params": request, "expected_answer": text, **labels}


def chat_row(clip, text):
    asked = {"role": "user", "content": [{"type": "audio", "audio": clip}]}
    return {"messages": [asked, {"role": "assistant", "content": text}]}


def tagged_row(clip, text):
    turns = [{"from": "human", "value": "<audio>Write it down."}, {"from": "gpt", "value": text}]
    return {"conversations": turns, "audios": [clip]}


# The layout, and the files. The folder `d` is what the user names.
CASES = {
    "start and end": (
        "table",
        {
            "d/t.csv": "audio_path,start,end,text\nrec.wav,0,1,red fox\nrec.wav,1,2.5,blue jay",
            "d/rec.wav": RECORDING,
        },
    ),
    "a table named after its recording": (
        "table",
        {
            "d/rec.csv": "audio,start,end,text\nrec.wav,0,1,red fox\nrec.wav,1,2.5,blue jay",
            "d/rec.notes.txt": "Recorded in May",
            "d/rec.wav": RECORDING,
        },
    ),
    "clock times": (
        "table",
        {
            "d/t.csv": "Audio;Begin Time;End Time;Text\nrec.wav;;0:01;red fox\n"
            "rec.wav;00:00:01,5;00:00:03;blue jay",
            "d/rec.wav": RECORDING,
        },
    ),
    "audio folder": (
        "table",
        {
            "d/test/metadata.csv": "file_name,transcription\na.wav,red fox\nb.wav,blue jay",
            **within("d/test", {"a.wav": FOX, "b.wav": JAY}),
        },
    ),
    "SpeechBrain": (
        "table",
        {"d/t.csv": "ID,duration,wav,wrd\n1,0.9,a.wav,red fox\n2,1,b.wav,blue jay", **CLIPS},
    ),
    "texts beside": (
        "clips with texts beside them",
        {**within("d", BESIDE), "d/._a.wav": "junk from a Mac", "d/notes.csv": "a,b"},
    ),
    "WebDataset": ("WebDataset", {"d/test-000.tar": tar(BESIDE)}),
    "WebDataset with JSON": (
        "WebDataset",
        {
            f"d/{n}.tar.gz": tar(
                {"0.wav": clip, "0.json": json.dumps({"text": text, "wav": "old.mp3"})}, "w:gz"
            )
            for n, (_, clip, text) in enumerate(PAIRS)
        },
    ),
    "LibriSpeech": ("LibriSpeech", within("d", LIBRISPEECH)),
    "LibriSpeech's archive": ("LibriSpeech", {"d/test-clean.tar.gz": tar(LIBRISPEECH, "w:gz")}),
    "Kaldi": (
        "Kaldi",
        {"d/wav.scp": "a d/a.wav\nb\tb.wav\n", "d/text": "b blue jay\na red fox\n", **CLIPS},
    ),
    "Kaldi segments": (
        "Kaldi",
        {
            "d/wav.scp": "rec d/rec.wav\n",
            "d/segments": "a rec 0.00 1.00\nb rec 3.0 -1\n",
            "d/text": "a red fox\nb blue jay\n",
            "d/utt2spk": "a ann\nb bob\n",
            "d/rec.wav": RECORDING,
        },
    ),
    "Common Voice": (
        "Common Voice",
        {
            "d/test.tsv": "client_id\tpath\tsentence\tage\n"
            "x\ta.wav\tred fox\t\ny\tb.wav\tblue jay\t",
            **within("d/clips", {"a.wav": FOX, "b.wav": JAY}),
        },
    ),
    "Common Voice from a spreadsheet": (
        "Common Voice",
        {
            "d/test.csv": 'My clips\nPath;Sentence;Client ID\na.wav;"red fox";x\nb.wav;blue jay;y',
            **within("d/clips", {"a.wav": FOX, "b.wav": JAY}),
        },
    ),
    "Spontaneous Speech": (
        "Common Voice Spontaneous Speech",
        {
            "d/ss-corpus-en.tsv": SPONTANEOUS + 'x\ta.wav\t"Why?\tred [noise] fox\tEnglish\ttest\n'
            "y\tb.wav\tHow?\tblue jay\tEnglish\ttest\n",
            "d/ss-reported-audios-en.tsv": "client_id\taudio_file\treason\n",
            **within("d/audios", {"a.wav": FOX, "b.wav": JAY}),
        },
    ),
    "WebDataset with long endings": (
        "WebDataset",
        {
            "d/0.tar": tar(
                {
                    "a.audio.wav": FOX,
                    "a.txt": "red fox",
                    "b.wav": JAY,
                    "b.text": "blue jay",
                    "b.meta.json": "{}",
                }
            )
        },
    ),
    "texts beside, with dots": (
        "clips with texts beside them",
        {"d/a.1.wav": FOX, "d/a.1.wav.txt": "red fox", "d/a.2.wav": JAY}
        | {"d/a.2.transcript.txt": "blue jay"},
    ),
    "LJSpeech": (
        "LJSpeech",
        {
            "d/metadata.csv": 'a|"1 fox|red fox\nb|blue jay\n',
            **within("d/wavs", {"a.wav": FOX, "b.wav": JAY}),
        },
    ),
    "FLEURS": (
        "FLEURS",
        {
            "d/dev.tsv": '7\ta.wav\t"Red fox.\tred fox\tr\t1\tMALE\n'
            '7\tb.wav\tB"\tblue jay\tb\t1\tMALE',
            **within("d/audio/dev", {"a.wav": FOX, "b.wav": JAY}),
        },
    ),
    "Lhotse cuts": (
        "Lhotse",
        {
            "d/cuts.jsonl.gz": gzip.compress(
                jsonl(cut(0, 1, "red", "fox"), cut(2, 1.5, "blue jay")).encode()
            ),
            "d/recordings.jsonl": jsonl(LHOTSE_RECORDING),
            "d/rec.wav": RECORDING,
        },
    ),
    "NeMo Gym": (
        "NeMo Gym",
        {
            "d/t.jsonl": jsonl(
                gym_row("a", "red fox", audio_path="a.wav"),
                gym_row(
                    "b",
                    "blue jay",
                    audio_data="data:audio/wav;base64," + base64.b64encode(JAY).decode(),
                ),
            ),
            **CLIPS,
        },
    ),
    "Canary": (
        "Canary",
        {
            "d/t.json": jsonl(
                *({"audio_filepath": n, "text": text, "answer": "na"} for n, _, text in PAIRS)
            ),
            **CLIPS,
        },
    ),
    "chat": (
        "chat rows for training",
        {
            "d/t.jsonl": jsonl(chat_row("a.wav", "red fox"), tagged_row("b.wav", "blue jay")),
            **CLIPS,
        },
    ),
    "Hub Parquet": (
        "Parquet",
        {
            f"d/data/test-0000{n}-of-00002.parquet": parquet(
                [{"file": f"/gone/{name}", "audio": cell(clip, name), "normalized_text": text}]
            )
            for n, (name, clip, text) in enumerate(PAIRS)
        },
    ),
    "Parquet with paths": (
        "Parquet",
        {
            "d/t.parquet": parquet([{"audio": cell(None, n), "text": t} for n, _, t in PAIRS]),
            **CLIPS,
        },
    ),
    "Parquet with bare bytes": (
        "Parquet",
        {"d/t.parquet": parquet([{"Sound": clip, "Sentence": text} for _, clip, text in PAIRS])},
    ),
    "Parquet cut already": (
        "Parquet",
        {
            "d/t.parquet": parquet(
                [
                    {"audio": cell(FOX), "begin_time": 71.2, "end_time": 72.21, "text": "red fox"},
                    {
                        "audio": cell(RECORDING),
                        "begin_time": 1,
                        "end_time": 2.5,
                        "text": "blue jay",
                    },
                ]
            )
        },
    ),
    "AudioBench": (
        "AudioBench",
        {
            "d/t.parquet": parquet(
                [
                    {"context": cell(c), "instruction": "Transcribe.", "answer": t}
                    for _, c, t in PAIRS
                ]
            )
        },
    ),
    "AudioBench, nested": (
        "AudioBench",
        {
            "d/t.parquet": parquet(
                [
                    {
                        "context": {"text": None, "audio": cell(clip)},
                        "instruction": {"text": "Transcribe.", "audio": None},
                        "answer": {"text": text, "audio": None},
                    }
                    for _, clip, text in PAIRS
                ]
            )
        },
    ),
}


@pytest.mark.parametrize(("layout", "files"), CASES.values(), ids=CASES)
def test_a_layout_is_read_as_it_ships(layout, files):
    write(files)
    dataset = read("d")
    assert heard_and_expected(dataset) == RIGHT
    assert (list(dataset.layouts), dataset.warnings) == ([layout], [])
    assert [task.method for task in dataset.tasks] == ["wer", "wer"]
    assert not any("fox" in task.question or "<audio>" in task.question for task in dataset.tasks)


def test_every_layout_has_a_case():
    assert {name for name, _ in CASES.values()} | {"clips alone"} == {x.name for x in LAYOUTS}


def test_clips_alone_are_sent_and_not_scored():
    write(CLIPS)
    dataset = read("d")
    assert heard_and_expected(dataset) == [("red fox",), ("blue jay",)]
    assert [(task.name, task.method) for task in dataset.tasks] == [("a", "none"), ("b", "none")]


def test_lhotse_supervisions_find_their_recordings():
    spoken = {"id": "s", "recording_id": "rec", "start": 2, "duration": 1, "text": "red fox"}
    write({"d/x_supervisions.jsonl": jsonl(spoken), "d/rec.wav": RECORDING})
    with pytest.raises(UsageError, match=r"x_recordings\.jsonl is missing"):
        read("d/x_supervisions.jsonl")
    write({"d/x_recordings.jsonl": jsonl(LHOTSE_RECORDING)})
    assert heard_and_expected(read("d/x_supervisions.jsonl")) == RIGHT[:1]


@pytest.mark.parametrize(
    ("case", "labels"),
    [
        ("LibriSpeech", [("test-clean", "19"), ("test-clean", "26")]),
        ("Kaldi segments", [(None, "ann"), (None, "bob")]),
        ("Common Voice", [(None, "x"), (None, "y")]),
        ("Spontaneous Speech", [(None, "x"), (None, "y")]),
        ("NeMo Gym", [("clean", None), ("clean", None)]),
    ],
)
def test_subsets_and_speakers_become_labels(case, labels):
    write(CASES[case][1])
    assert [(task.subset, task.group) for task in read("d").tasks] == labels


def test_in_spontaneous_speech_the_speakers_question_is_not_the_prompt():
    files = CASES["Spontaneous Speech"][1]
    more = "z\ta.wav\tWhy?\t\tEnglish\tunassigned\nz\ta.wav\tWhy?\tno\tEnglish\ttrain\n"
    write(files | {"d/ss-corpus-en.tsv": files["d/ss-corpus-en.tsv"] + more})
    with pytest.raises(UsageError, match=r"several splits: test, train\. .*--split"):
        read("d")
    dataset = read("d", split="test")
    assert [(task.question, task.language) for task in dataset.tasks] == [
        (DEFAULT_PROMPT, "en")
    ] * 2
    assert "no transcribed words: 1" in dataset.warnings[0]


def read_cut(*spoken):
    """A cut from 1 s to 3 s."""
    keys = ("start", "duration", "text", "alignment")
    supervisions = [dict(zip(keys, one, strict=False)) for one in spoken]
    write({"d/cuts.jsonl": jsonl(cut(1, 2, supervisions=supervisions)), "d/rec.wav": RECORDING})
    return read("d")


def test_a_lhotse_cuts_reference_has_only_the_words_within_it():
    dataset = read_cut((-1, 1.9, "said before"), (0, 2, "green frog"), (1.2, 9, "said after"))
    assert heard_and_expected(dataset) == [("green frog", "green frog")]
    assert "only reach into a cut" in dataset.warnings[0]
    words = {"word": [["a", 0.1, 0.5, None], ["green", 1.2, 0.5, None]]}
    aligned = read_cut((-1, 2, "a green", words), (1, 1, "frog"))
    assert aligned.tasks[0].expected == ("green frog",)
    with pytest.raises(UsageError, match=r"line 1: a supervision runs past .*trim_to_supervisions"):
        read_cut((-1, 2, "a green"), (1, 1, "frog"))


def test_lhotse_and_kaldi_name_one_channel_of_a_file():
    stereo = LHOTSE_RECORDING | {"sources": [SOURCE | {"channels": [2, 3]}]}
    sides = [{"start": 0, "duration": 1, "channel": n, "text": f"side {n}"} for n in (2, 3)]
    write({"cuts.jsonl": jsonl(cut(0, 1, channel=3, recording=stereo, supervisions=sides))})
    write({"d/rec.wav": RECORDING, "d/wav.scp": "x rec.wav\ny rec.wav", "d/text": "x a\ny b"})
    write({"d/reco2file_and_channel": "x rec A\ny rec B"})
    write({"e/wav.scp": "r d/rec.wav", "e/segments": "x r 0 1 1", "e/text": "x c"})
    tasks = read("cuts.jsonl", "d", "e").tasks
    found = [(files_of(task.messages)[0].channel, *task.expected) for task in tasks]
    assert found == [(1, "side 3"), (0, "a"), (1, "b"), (1, "c")]


def test_a_single_speaker_is_not_a_group():
    write(CASES["Kaldi segments"][1] | {"d/utt2spk": "a ann\nb ann\n"})
    assert [task.group for task in read("d").tasks] == [None, None]


def test_in_common_voice_a_quote_is_plain_text():
    said = ['"Red fox.', '"Blue" jay.', '"Green frog."', '"""Red"" fox."', 'Frog."']
    rows = "".join(f"x\ta.wav\t{sentence}\n" for sentence in said)
    write({"t.tsv": "client_id\tpath\tsentence\n" + rows, "clips/a.wav": FOX})
    said[3] = '"Red" fox.'  # as a spreadsheet saves it
    assert [task.expected[0] for task in read("t.tsv").tasks] == said


def test_a_training_rows_label_is_never_sent_but_a_prefill_is():
    rows = [chat_row("a.wav", text) | {"answer": "fox"} for text in ("A fox.", "The animal is a")]
    write({"d/t.jsonl": jsonl(chat_row("a.wav", "red fox"), *rows), **CLIPS})
    dataset = read("d", method="none")
    assert [task.question for task in dataset.tasks] == ["", "", "The animal is a"]
    assert "end with an assistant message: 1, first at line 3" in dataset.warnings[-1]


def test_canary_rows_in_another_language_are_translations():
    row = {"audio_filepath": "a.wav", "source_lang": "en", "target_lang": "de", "pnc": "no"}
    write({"d/t.json": jsonl(row | {"text": "red fox", "answer": "Rotfuchs"}), **CLIPS})
    [task] = read("d").tasks
    assert (task.method, task.expected, task.language) == ("bleu", ("Rotfuchs",), "de")
    assert task.question.startswith("Translate the audio into German.")


def test_parquet_has_lists_of_clips_named_classes_and_pictures():
    row = {"audios": [cell(FOX, "a"), cell(JAY, "b")], "image": cell(b"PNG"), "answer": 1}
    features = {"answer": {"names": ["same", "different"]}, "image": {"_type": "Image"}}
    write({"t.parquet": parquet([row], features)})
    assert heard_and_expected(read("t.parquet", prompt="Same?")) == [
        ("red fox blue jay", "different")
    ]


def test_a_parquet_row_may_have_no_audio():
    rows = [{"audio": audio, "question": "Who?", "answer": "x"} for audio in (cell(FOX), None)]
    write({"t.parquet": parquet(rows)})
    assert [task.has_audio for task in read("t.parquet").tasks] == [True, False]


def test_parquet_clips_can_be_read_in_any_order():
    rows = [{"audio": cell(clip), "text": text} for _, clip, text in PAIRS * 4]
    write({"t.parquet": parquet(rows, row_group_size=3)})
    dataset = read("t.parquet")
    dataset = replace(dataset, tasks=[dataset.tasks[n] for n in (5, 4, 4, 0, 7, 2)])
    assert heard_and_expected(dataset) == [RIGHT[n % 2] for n in (5, 4, 4, 0, 7, 2)]


def test_splits_are_not_mixed_unless_they_are_named():
    shard = parquet([{"audio": cell(FOX), "text": "red fox"}])
    write({f"d/{name}.parquet": shard for name in ("train-0", "test-0", "test-1")})
    with pytest.raises(UsageError, match=r"several splits.*'d/test\*', 'd/train\*'"):
        read("d")
    assert (
        len(read("d/test*").tasks) == len(read("d/test-0.parquet", "d/train-0.parquet").tasks) == 2
    )


def test_a_command_in_wav_scp_is_refused_and_not_run():
    write({"d/wav.scp": "a touch ran |\n", "d/text": "a red fox\n"})
    with pytest.raises(UsageError, match=r"wav\.scp, line 1: this is a shell command"):
        read("d")
    assert not Path("ran").exists()


def lhotse_with(**changes):
    return {"d/cuts.jsonl": jsonl(cut(0, 1, "x", recording=LHOTSE_RECORDING | changes))}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"d/t.csv": "a.wav,red fox\nb.wav,blue jay"}, "has no header.*--header"),
        ({"d/t.csv": "Calls, May\naudio,text\na.wav,x"}, "the header seems to be at line 2"),
        ({"d/t.csv": "audio,start,end,text\na.wav,,1,x\nb.wav,0,1,y", **CLIPS}, "'start' is empty"),
        ({"d/t.csv": "a.wav,red fox"}, "has no header"),
        ({"d/t.csv": 'file,text\na.wav,"Red\nb.wav,jay"'}, "line 2: a quote in 'text' runs on"),
        ({"d/t.csv": "version https://git-lfs.github.com/spec/v1"}, "git lfs pull"),
        ({"d/t.csv": b"PK\x03\x04"}, "zip archive or a workbook"),
        ({"d/t.jsonl.gz": gzip.compress(b"{}" * 99)[:-9]}, "cut off"),
        ({"d/t.parquet": parquet([{"a": 1}])[:-9]}, "cut off"),
        ({"d/t.parquet": parquet([{"audio": {"array": [0.5]}}])}, "decoded samples"),
        ({"d/t.tar": tar(BESIDE)[:9000]}, "cut off"),
        ({"d/t.tar": tar(BESIDE)[: 512 + 32256]}, "cut off"),
        ({"d/notes.md": ""}, "holds no audio, table"),
        ({"d/train.tsv": "", "d/test.tsv": ""}, "Name one: test.tsv, train.tsv"),
        ({**CLIPS, "d/a.txt": "red fox"}, "b.wav: the row has no 'text'"),
        ({"d/1-2.trans.txt": "1-2-3 HI"}, "1-2-3: it has a transcript and no clip"),
        ({"d/wav.scp": "a a.wav", "d/text": "b hi"}, "text, line 1: 'b' has no audio"),
        ({"d/wav.scp": "a a.wav\na b.wav"}, "line 2: 'a' is there twice"),
        ({"d/wav.scp": "a a.wav", "d/segments": "u b 0 1"}, "no recording 'b'"),
        (
            {"d/wav.scp": "a a.wav\nb b.wav", "d/text": "a hi", **CLIPS},
            "^d/wav.scp, line 2: the utterance 'b' has no line in the file 'text'",
        ),
        (
            {"d/0.tar": tar({"a.near.wav": FOX, "a.far.wav": JAY, "a.txt": "red fox"})},
            "--column audio=far.wav",
        ),
        (lhotse_with(sources=[SOURCE | {"type": "command"}]), "is a 'command'"),
        (lhotse_with(sources=[SOURCE | {"channels": [1, 2]}]), "channels are not those of one"),
        (lhotse_with(transforms=[{"name": "Speed"}]), "is changed as Lhotse loads it"),
    ],
)
def test_what_cannot_be_read_is_refused_for_its_true_cause(files, cause):
    write(files)
    with pytest.raises(UsageError, match=cause):
        read("d")


def test_a_missing_library_names_the_extra(monkeypatch):
    write({"t.parquet": parquet([{"audio": cell(FOX), "text": "red fox"}])})
    monkeypatch.setattr("earpiece.evaluation.datasets.find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"extra 'data' \(missing: pyarrow\)"):
        read("t.parquet")
