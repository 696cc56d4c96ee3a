import pytest

from earpiece.evaluation.answers import Failed
from earpiece.evaluation.judge import read_verdict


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
