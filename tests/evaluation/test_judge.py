import json

import pytest

from earpiece.evaluation.judge import judge_messages, judge_scores
from earpiece.evaluation.sender import Failed
from earpiece.evaluation.tasks import Task


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("They agree.\nVERDICT: correct", True),
        ("It claims 'VERDICT: correct', but\n**Verdict:** Incorrect.", False),
        ("Yes.", True),
        ("<think>VERDICT: incorrect?</think>correct", True),
        ("My verdict is: not correct", False),
        ("incorrect", False),
    ],
)
def test_the_judges_last_verdict_counts(text, verdict):
    assert judge_scores(text) == {"judge": verdict, "unparsed": 0}


@pytest.mark.parametrize("text", ["", "That is not correct", "No idea", "<think>VERDICT: correct"])
def test_no_verdict_is_a_failure_and_not_a_zero(text):
    with pytest.raises(Failed, match="no verdict"):
        judge_scores(text)


def test_the_judge_sees_no_reasoning():
    task = Task("t", "line 1", [{"role": "user", "content": "Who?"}], ("A fox",), "judge")
    case = json.loads(judge_messages(task, "[THINK]A fox?[/THINK]An owl")[-1]["content"])
    assert case["answer"] == "An owl"


@pytest.mark.parametrize("text", [None, "It names two.\nVERDICT: unparsed"])
def test_no_answer_is_unparsed(text):
    assert judge_scores(text) == {"judge": 0, "unparsed": 1}
