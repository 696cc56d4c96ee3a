import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.scoring.error_rates import normalise, word_errors


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("  Hello,\nWORLD!  ", "hello world"),
        ("Don’t say ‘no’ to the dogs' bowls", "don't say no to the dogs bowls"),
        ("well-known—or not…so", "well known or not so"),
        ("It is 3.14, not 1,000. End.Next", "it is 3.14 not 1,000 end next"),
        (unicodedata.normalize("NFD", "Café"), "café"),
        ("ＡＢＣ ﬁn Straße İzmir", "abc fin strasse izmir"),
        ("co\u00adoperate a\u200bb ♪ ❤️", "cooperate a b"),
        ("नमस्ते दुनिया।", "नमस्ते दुनिया"),
        ("我爱Python编程。", "我 爱 python 编 程"),
        ("ｶﾞｲﾄﾞ、です", "ガ イ ド で す"),
        ("ไทย", "ไ ท ย"),
        ("안녕 하세요", "안녕 하세요"),
    ],
)
def test_the_normaliser(text, words):
    assert normalise(text) == words


@pytest.mark.parametrize(
    ("reference", "heard", "expected"),
    [
        ("The cat sat.", "the cat sat", (0, 3)),
        ("the cat sat down", "a cat down there", (3, 4)),
        ("we're here", "were here", (1, 2)),
        ("今天天气好", "今天 天汽 好。", (1, 5)),
        ("a b", "", (2, 2)),
        ("...", "made up", (2, 0)),
        ("", "", (0, 0)),
    ],
)
def test_word_errors(reference, heard, expected):
    assert word_errors(reference, heard) == expected


@given(st.text(st.characters(), max_size=20), st.text(max_size=20))
def test_errors_lie_between_the_difference_in_length_and_the_longer_text(a, b):
    lengths = len(normalise(a).split()), len(normalise(b).split())
    errors, words = word_errors(a, b)
    assert words == lengths[0]
    assert abs(lengths[0] - lengths[1]) <= errors <= max(lengths)
    assert word_errors(a, unicodedata.normalize("NFC", a))[0] == 0
