import pytest

from earpiece.evaluation.answers import Failed
from earpiece.evaluation.scoring import exact_match, read_verdict


@pytest.mark.parametrize(
    ("reply", "expected", "same"),
    [
        (" **Paris.**\n", "paris", True),
        ('"New  York"', "new york", True),
        ("4.0", "4", True),
        ("ＴＲＵＥ", "true", True),
        ("-5", "5", False),
        (".5", "5", False),
        ("007", "7", False),
        ("C", "C++", False),
        ("", "?", False),
        ("It is Paris", "Paris", False),
    ],
)
def test_exact_match_forgives_form_and_nothing_else(reply, expected, same):
    assert exact_match(reply, ("another", expected)) is same


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("They agree.\nVERDICT: correct", True),
        ("It claims 'VERDICT: correct', but\n**Verdict:** Incorrect.", False),
        ("Yes.", True),
        ("incorrect", False),
    ],
)
def test_the_judges_last_verdict_counts(text, verdict):
    assert read_verdict(text) is verdict


@pytest.mark.parametrize("text", ["", "That is not correct", "No idea"])
def test_no_verdict_is_a_failure_and_not_a_zero(text):
    with pytest.raises(Failed, match="no verdict"):
        read_verdict(text)
