"""Cells and texts are read as spreadsheets, pandas, NumPy and `datasets` write them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.errors import UsageError
from earpiece.evaluation.datasets.cells import parse_cell
from earpiece.evaluation.tasks import DEFAULT_PROMPT, files_of
from tests.support.datasets import FOX, cell, jsonl, parquet, read, write


@pytest.fixture
def table(home):
    write({"a.wav": FOX})

    def table(text, **options):
        write({"t.csv": text})
        return read("t.csv", **options)

    return table


def answers(dataset):
    return [task.expected[0] for task in dataset.tasks]


def questions(delimiter, *cells):
    rows = [("audio", "question", "answer"), *(("a.wav", "How many?", cell) for cell in cells)]
    return "\n".join(map(delimiter.join, rows))


def test_answers_with_decimal_commas_are_numbers(table):
    cells = ("1,5", "1250,75", "1.250,75", "-0,50", "1,250", "red, blue", "WAHR", "1,5E+06")
    plain = ["1.5", "1250.75", "1250.75", "-0.5", "1.25", "red, blue", "true", "1500000"]
    assert answers(table(questions(";", *cells))) == plain
    assert answers(table(questions(",", '"12,500"', "1.250"))) == ["12,500", "1.250"]


@pytest.mark.parametrize("cells", [("12,500",), ("1,5", "12.500")])
def test_an_answer_that_may_have_thousands_is_refused(table, cells):
    with pytest.raises(UsageError, match=r"can be read in two ways\. Write 12500 or 12,50"):
        table(questions(";", *cells))


@pytest.mark.parametrize("gap", ["NaN", "nan", "None", "NA", "<NA>", "#N/A", "#REF!", "NULL"])
def test_a_word_for_no_value_is_an_empty_cell(table, gap):
    names = "audio,text,prompt,speaker,language,start,channel,choices,task_type"
    [task] = table(f"{names}\na.wav,red fox{f',{gap}' * 7}").tasks
    assert (task.question, task.group, task.language) == (DEFAULT_PROMPT, None, None)
    with pytest.raises(UsageError, match="line 3: the row's 'text' is empty, or holds NaN"):
        table(f"audio,text\na.wav,red fox\na.wav,{gap}")


def test_such_a_word_stays_where_it_may_be_meant(table):
    assert answers(table(questions(",", "None", "NA"))) == ["None", "NA"]
    assert answers(table("audio,text\na.wav,null")) == ["null"]
    assert answers(table("audio,text\na.wav,None", columns={"text": ("text",)})) == ["None"]


def test_nan_in_json_is_no_answer(table):
    [task] = table(jsonl({"audio": "a.wav", "text": "red fox", "answer": float("nan")})).tasks
    assert (task.method, task.expected) == ("wer", ("red fox",))


def test_a_column_of_whole_numbers_loses_the_point_that_pandas_gave_it(table):
    tasks = table(",id,audio,text,subset\n0,4.0,a.wav,7.0,1.0\n1,5.0,a.wav,8.0,1.10").tasks
    assert [(t.name, *t.expected, t.subset) for t in tasks] == [
        ("4", "7", "1.0"),
        ("5", "8", "1.10"),
    ]


@pytest.mark.parametrize(
    ("choices", "answer", "right"),
    [
        ("['An owl' 'A fox']", "A fox", "B. A fox"),
        ("('An owl', 'A fox')", "['A fox']", "B. A fox"),
        ("array(['An owl', 'A fox'], dtype='<U6')", "B", "B. A fox"),
        ("[3 4]", "4.0", "B. 4"),
        ("[1.  2.5]", "2,50", "B. 2.5"),
        ("['Yes', 'No']", "FALSE", "B. No"),
        ("[True, False]", "FALSCH", "B. false"),
    ],
)
def test_options_and_their_answer_in_any_spelling(table, choices, answer, right):
    assert answers(table(f"audio\tchoices\tanswer\na.wav\t{choices}\t{answer}")) == [right]


@given(st.lists(st.text("ab '\",[]\\\né", max_size=30), min_size=1, max_size=8))
def test_a_list_is_read_back_however_python_or_numpy_print_it(texts):
    array = np.array(texts, dtype=object)
    for printed in (str(texts), str(array), repr(array), str(list(np.array(texts)))):
        assert parse_cell(printed) == texts, printed


@given(st.text("[](){}'\", :a1.-\\nNone", max_size=12))
def test_any_other_text_stays_as_it_is(text):
    parsed = parse_cell(text)
    assert parsed == text or isinstance(parsed, list | dict)


def test_objects_as_pandas_prints_them(table):
    turns = "[{'role': 'system', 'content': 'Be brief.'}\n {'role': 'user', 'content': 'Who?'}]"
    clip = "{'bytes': None, 'path': 'a.wav'}"
    [task] = table(f'''audio,prompt,answer\n"{clip}","{turns}","['fox', 'vixen']"''').tasks
    assert (task.question, task.expected) == ("Be brief.\nWho?", ("fox", "vixen"))
    assert files_of(task.messages)[0].name == "a.wav"


def test_class_labels_in_lists_are_named_and_a_withheld_one_is_no_answer(home):
    row, names = {"audio": cell(FOX), "question": "Who?"}, {"names": ["owl", "fox"]}
    write({"t.parquet": parquet([row | {"answer": [1, 0]}], {"answer": {"feature": names}})})
    assert read("t.parquet").tasks[0].expected == ("fox", "owl")
    write({"t.parquet": parquet([row | {"answer": -1}], {"answer": names})})
    with pytest.raises(UsageError, match="to score against"):
        read("t.parquet")


@pytest.mark.parametrize(
    ("column", "values", "channels"),
    [
        ("channel", (0, 1), [0, 1]),
        ("channel", ("A", "B"), [0, 1]),
        ("Channel", ("right", 0.0), [1, 0]),
        ("channel_selector", ("average", [1]), [None, 1]),
    ],
)
def test_each_row_has_its_own_channel(table, column, values, channels):
    tasks = table(jsonl(*({"audio": "a.wav", "text": "x", column: v} for v in values))).tasks
    assert [files_of(task.messages)[0].channel for task in tasks] == channels


def test_a_channel_beside_a_path_wins(table):
    row = {"audio": [{"path": "a.wav", "channel": 1}, "a.wav"], "channel": 0, "text": "x"}
    assert [file.channel for file in files_of(table(jsonl(row)).tasks[0].messages)] == [1, 0]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.wav,x,1\na.wav,y,2", "may count from 0 or from 1"),
        ("a.wav,x,agent", "'channel' is 'agent'.*--column ignore=channel"),
        ("http://127.0.0.1/a.wav,x,0", "works only with a file"),
    ],
)
def test_a_doubtful_channel_is_refused(table, rows, cause):
    with pytest.raises(UsageError, match=cause):
        table(f"audio,text,channel\n{rows}")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("żółty lis biegnie", "cp1250"),
        ("kızıl tilki koşuyor", "cp1254"),
        ("¿Qué pasó señor?", "cp1252"),
        ("рыжая лиса бежит", "cp1251"),
        ("今日はいい天気", "cp932"),
    ],
)
def test_a_code_page_is_detected_and_named(home, text, encoding):
    files = {"t.csv": f"audio,text\na.wav,{text}", "k/text": f"u {text}", "f/a.txt": text}
    write({name: content.encode(encoding) for name, content in files.items()})
    write({"a.wav": FOX, "f/a.wav": FOX, "k/wav.scp": "u a.wav"})
    for source in ("t.csv", "k", "f"):
        dataset = read(source)
        assert answers(dataset) == [text]
        assert f"({encoding})" in dataset.warnings[0]
        assert "--encoding" in dataset.warnings[0]


def test_a_named_encoding_is_obeyed(table):
    data = "audio,text\na.wav,żółć ślad".encode("iso-8859-2")
    dataset = table(data, encoding="latin2")
    assert (answers(dataset), dataset.warnings) == (["żółć ślad"], [])
    with pytest.raises(UsageError, match=r"line 2: not valid UTF-8.*--encoding"):
        table(data, encoding="utf-8")
