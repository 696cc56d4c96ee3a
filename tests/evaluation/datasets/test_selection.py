"""Which rows are scored, and the subset, name and group that each is known by."""

import pytest

from earpiece.errors import UsageError
from tests.support.datasets import FOX, cell, jsonl, parquet, read, write


@pytest.fixture(autouse=True)
def _clip(home):
    write({"a.wav": FOX})


def manifest(*rows):
    return jsonl(*({"audio": "a.wav", "text": "x", "id": n} | row for n, row in enumerate(rows)))


def names(dataset):
    return [(task.subset, task.name) for task in dataset.tasks]


@pytest.mark.parametrize("odd", ["Total,,2.25,", ",Summe,2.25,", ",,s,", "-,-,(s),-"])
def test_a_row_of_totals_or_units_is_left_out_and_named(odd):
    write({"t.csv": f"id,audio,duration,text\nsum,a.wav,1,total\n{odd}\nb,a.wav,1,s"})
    dataset = read("t.csv", limit=2)
    assert names(dataset) == [(None, "sum"), (None, "b")]
    assert dataset.warnings[0].endswith(": 1, first at t.csv, line 3.")


def test_any_other_row_without_its_clip_is_refused_for_that():
    write({"t.csv": "id,audio,duration,text\na,a.wav,1,x\nb,,2.25,"})
    with pytest.raises(UsageError, match=r"line 3: the row's 'audio' is empty\. Name its clip"):
        read("t.csv")


def test_a_question_with_no_audio_is_not_a_total():
    write({"t.csv": "id,question,answer\nsum,Which is the middle?,median"})
    assert names(read("t.csv")) == [(None, "sum")]


def test_what_a_corpus_marks_as_not_to_be_scored_is_left_out():
    texts = ["IGNORE_TIME_SEGMENT_IN_SCORING", "<SIL>", "<MUSIC> <NOISE>", "HI <COMMA>", ""]
    write({"t.jsonl": manifest(*({"text": text} for text in texts))})
    write({"k/wav.scp": "".join(f"{n} a.wav\n" for n in range(5))})
    write({"k/text": "".join(f"{n} {text}\n" for n, text in enumerate(texts))})
    for source in ("t.jsonl", "k"):
        dataset = read(source)
        assert names(dataset) == [(None, "3"), (None, "4")]
        assert "not to be scored: 3" in dataset.warnings[0]


def test_splits_in_one_table_are_never_pooled_by_default():
    write({"t.jsonl": manifest(*({"split": s} for s in ("train", "test-a", "test-b", "dev")))})
    with pytest.raises(UsageError, match=r"splits: dev, test-a, test-b, train\. .*--split"):
        read("t.jsonl")
    assert names(read("t.jsonl", split="dev", limit=1)) == [(None, "3")]
    assert names(read("t.jsonl", split="TEST")) == [("test-a", "1"), ("test-b", "2")]
    assert names(read("t.jsonl", columns={"subset": ("split",)}))[0] == ("train", "0")
    with pytest.raises(UsageError, match=r"has no 'tset'\. Its splits are: dev, test-a"):
        read("t.jsonl", split="tset")


@pytest.mark.parametrize(
    "texts",
    [
        {"d/train/1/2/1-2-0.txt": "no", "d/test/3/4/3-4-0.txt": "yes"},
        {"d/train/1/2/1-2.trans.txt": "1-2-0 no", "d/test/3/4/3-4.trans.txt": "3-4-0 yes"},
        {"d/metadata.csv": "file_name,text\ntrain/1/2/1-2-0.wav,no\ntest/3/4/3-4-0.wav,yes"},
    ],
)
def test_a_folders_training_clips_are_not_scored_with_its_test_clips(texts):
    write({"d/train/1/2/1-2-0.wav": FOX, "d/test/3/4/3-4-0.wav": FOX, **texts})
    with pytest.raises(UsageError, match="several splits: test, train"):
        read("d")
    assert [task.expected for task in read("d", split="test").tasks] == [("yes",)]


@pytest.mark.parametrize("column", ["speaker", "speaker_id", "spk", "client_id", "Speaker ID"])
def test_speakers_are_the_groups_in_any_table(column):
    rows = [{"audio": cell(FOX), "text": "x", column: n} for n in (7, 7, 0)]
    write({"t.jsonl": manifest(*({column: n} for n in (7, 7.0, 0))), "t.parquet": parquet(rows)})
    for source in ("t.jsonl", "t.parquet"):
        assert [task.group for task in read(source).tasks] == ["7", "7", "0"]
    ignored = {"ignore": (column.lower().replace(" ", "_"),)}
    assert {task.group for task in read("t.jsonl", columns=ignored).tasks} == {None}


def test_each_data_set_is_a_subset_whatever_their_order():
    sources = ["clean.jsonl", "de.jsonl", "de.json", "x/test.jsonl", "y/test.jsonl", "z"]
    write({f"{folder}/a.wav": FOX for folder in "xyz"})
    write(dict.fromkeys([*sources[:-1], "z/metadata.jsonl"], manifest({}, {})))
    subsets = ["clean", "de.json", "de.jsonl", "x/test", "y/test", "z"]
    for order in (sources, sources[::-1]):
        dataset = read(*order)
        assert sorted(names(dataset)) == [(subset, name) for subset in subsets for name in "01"]
        assert not dataset.warnings
        assert sorted(names(read(*order, limit=1))) == [(subset, "0") for subset in subsets]


def test_rows_keep_their_own_subsets_and_ids():
    write({"a.jsonl": manifest({"subset": "near"}, {"subset": "far", "id": 0})})
    write({"b.jsonl": manifest({"subset": "far"})})
    assert names(read("a.jsonl")) == [("near", "0"), ("far", "0")]
    assert names(read("?.jsonl")) == [("near", "0"), ("a/far", "0"), ("b/far", "0")]


def test_shards_are_one_data_set_in_any_order():
    shards = {f"test-0000{n}-of-00002.parquet": str(n) for n in (0, 1)}
    write({s: parquet([{"audio": cell(FOX), "id": 0, "text": n}]) for s, n in shards.items()})
    for order in (shards, reversed(shards)):
        found = [(t.subset, t.name, *t.expected) for t in read(*order).tasks]
        assert found == [(None, "0", "0"), (None, "0#2", "1")]
