import pytest

from earpiece.scoring.exact import exact_match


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
