import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.scoring.choice import labelled, named_options
from earpiece.scoring.scorers import AnswerKey, choice

PEOPLE = ("An owl", "A man", "An old man", "Two women")


@pytest.mark.parametrize(
    ("reply", "named"),
    [
        ("b", "B"),
        (" **(B)**.\n", "B"),
        ("B. A man", "B"),
        ("Ｂ", "B"),
        ("The answer is A", "A"),
        ("A is right, I think.", "A"),
        ("Answer: c.", "C"),
        ("I hear a man.", "B"),
        ("A man is speaking.", "B"),
        ("It is the old man", "C"),
        ("答案是B。", "B"),
        ("Not A, and hardly B. <answer>D</answer>", "D"),
        (r"Maybe A. So \boxed{\text{C}}", "C"),
        ("A or B", "AB"),
        ("B. An owl", "AB"),
        ("A dog barks at a woman.", ""),
        ("I'd say it's a U.S.A. anthem in B-flat", ""),
        ("E", ""),
        ("", ""),
    ],
)
def test_a_reply_names_options_by_letter_or_by_words(reply, named):
    assert named_options(reply, PEOPLE) == set(named)


@pytest.mark.parametrize(
    ("reply", "choices", "named"),
    [
        ("It is in C major", ("C major", "A minor", "D minor"), "A"),
        ("B. A", ("C", "A", "G"), "B"),
        ("G", ("C", "A", "G"), "C"),
        ("It is C#.", ("D", "C#", "C"), "B"),
        ("About 2.5 seconds", ("2", "5", "2.5"), "C"),
        ("我听到了狗叫", ("猫叫", "狗叫"), "B"),
    ],
)
def test_options_that_look_like_letters_or_like_each_other(reply, choices, named):
    assert named_options(reply, choices) == set(named)


@pytest.mark.parametrize(
    ("reply", "accuracy", "unparsed"), [("B", 1, 0), ("A", 0, 0), ("A or B", 0, 0), ("Hmm", 0, 1)]
)
def test_only_the_right_option_alone_scores(reply, accuracy, unparsed):
    scores = choice(reply, AnswerKey(("B. A man",), PEOPLE))
    assert scores == {"accuracy": accuracy, "unparsed": unparsed}


PHRASES = st.lists(st.sampled_from(["red", "fox", "the", "12", "dog's", "(far)"]), min_size=1)


@given(st.lists(PHRASES.map(" ".join), min_size=2, max_size=6, unique=True), st.data())
def test_an_option_as_listed_or_its_words_name_it_alone(choices, data):
    option = data.draw(st.sampled_from(labelled(choices)))
    for reply in (option, option[0], option[3:]):
        assert named_options(reply, choices) == {option[0]}
