import csv
import io
import json
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.errors import BadRequest
from earpiece.tables.rows import read_rows

ROWS = [{"task": "é, x", "text": "1"}, {"task": "b\u2028c", "text": "2"}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
FORMS = {
    "lines": LINES,
    "lines with blanks": "\n \n" + LINES.replace("\n", "\n\n"),
    "lines joined by cat": LINES.replace("\n", "\n\ufeff"),
    "list": json.dumps(ROWS, indent=2),
    "in a fence": f"```json\n{LINES}```\n",
    "keys in another case": LINES.replace('"task"', '" Task "'),
    "commas": 'task,text\n"é, x",1\nb\u2028c,2',
    "semicolons": "TASK; Text\né, x; 1\n;\nb\u2028c;2;\n",
    "tabs": "task\ttext\né, x\t1\nb\u2028c\t2\n",
    "excel's hint": "sep=;\ntask;text\né, x;1\nb\u2028c;2\n",
    "a title": 'My scores,\n\ntask,text\n"é, x",1\ntask,text\nb\u2028c,2\n',
    "an index": ',task,text\n0,"é, x",1\n1,b\u2028c,2\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_in_each_encoding_gives_the_same_rows(form):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"):
        for newline in ("\n", "\r\n", "\r"):
            data = FORMS[form].replace("\n", newline).encode(encoding)
            assert [row.fields for row in read_rows(data)] == ROWS, (encoding, newline)


@pytest.mark.parametrize(
    ("data", "places"),
    [
        (b'\n{"a": 1}\n\n{"a": 2}', ["line 2", "line 4"]),
        (b'[{"a": 1},\n {"a": 2}]', ["row 1 (line 1)", "row 2 (line 2)"]),
        (b'a,b\n"two\nlines",1\n\nx,2', ["line 2", "line 5"]),
        (b" \n", []),
        (b"[]", []),
    ],
)
def test_places(data, places):
    assert [row.place for row in read_rows(data)] == places


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"a": 1}\n{"a": 2\n{"a": 3}', "line 2: not valid JSON"),
        (b'{"a": 1}\n5', "line 2: each row must be a JSON object"),
        (b'[{"a": 1},\n{"a": 2}', "line 2: the list has no ']'"),
        (b'{"a": 1, "A": 2}', "line 1: 'a' is there twice"),
        (b'{"a": ' + b"[" * 10**5, "line 1: the JSON is too deep"),
        (b"a,b\n1,2\n1,2,3", "line 3: 3 cells, but the header .line 1. has 2"),
        (b'a,b\n1,"2\n3,4', "line 2: the quotes do not pair up"),
        ("a,b\n1,café\n".encode() + "2,café".encode("cp1252"), "line 3: not valid UTF-8"),
        (b"PK\x03\x04", "this is a workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_names_its_line_and_cause(data, message):
    with pytest.raises(BadRequest, match=message):
        read_rows(data)


@pytest.mark.parametrize("text", ["café", "Grüße aus Köln", "“so” it’s 5 €", "¿Qué pasó, señor?"])
def test_the_plain_csv_of_a_western_excel_is_read(text):
    [row] = read_rows(f"task;text\r\nfirst;{text}\r\n".encode("cp1252"))
    assert row.fields["text"] == text


@given(st.text("a½÷ñÉÀÃ©…音п\x1b", min_size=1), st.sampled_from(["utf-8", "utf-16"]))
def test_unicode_is_never_taken_for_another_encoding(text, encoding):
    assert read_rows(f"a,b\n{text},0\n".encode(encoding))[0].fields["a"] == text


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_a_table_without_a_header_takes_the_given_names(delimiter):
    data = "a.wav,\nb.wav,two\n".replace(",", delimiter).encode()
    rows = [(row.place, row.fields) for row in read_rows(data, ["Audio", "text"])]
    assert rows == [("line 1", {"audio": "a.wav"}), ("line 2", {"audio": "b.wav", "text": "two"})]


def test_commas_stay_in_the_text_of_a_table_without_a_header():
    assert read_rows(b"a.wav|so, yes\n", ["audio", "text"])[0].fields["text"] == "so, yes"
    assert read_rows(b"so, yes.wav\n", ["audio"])[0].fields == {"audio": "so, yes.wav"}


def test_a_stray_quote_in_a_tsv_stays_in_its_line():
    texts = ['"Red fox', '"Red" fox', 'frog"', '"a ""b"""']
    data = "audio\ttext\n" + "".join(f"a.wav\t{text}\n" for text in texts)
    assert [row.fields["text"] for row in read_rows(data.encode())] == [*texts[:3], 'a "b"']


cells = st.text('ab ,;"\t\n', min_size=1).filter(lambda cell: cell == cell.strip())


@given(st.lists(st.tuples(cells, cells), max_size=5), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_is_read_back(rows, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("x", "y"), *rows])
    assert [tuple(row.fields.values()) for row in read_rows(file.getvalue().encode())] == rows


@given(st.binary() | st.text('[]{}",:;a1 \n\r\0#').map(str.encode))
def test_any_bytes_give_rows_or_a_bad_request(data):
    with suppress(BadRequest):
        assert all("line" in row.place for row in read_rows(data))


def test_long_cells_are_read_once_a_program_asks_and_not_on_import():
    program = """
import csv
before = csv.field_size_limit()
from earpiece.tables.rows import allow_long_cells, read_rows
assert csv.field_size_limit() == before
allow_long_cells()
assert len(read_rows("a,b\\n1," + "x" * 200_000)[0].fields["b"]) == 200_000
"""
    subprocess.run([sys.executable, "-c", program], check=True)
