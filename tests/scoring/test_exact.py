import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earpiece.scoring.scorers import AnswerKey, exact, exact_match


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (" **Paris.**\n", "paris"),
        ('"New  York"', "new york"),
        ("ＴＲＵＥ", "true"),
        ("4.0", "4"),
        ("12,500", "12500"),
        ("12500", "12,500"),
        ("1 234 567", "1234567"),
        ("1.234.567,5", "1,234,567.50"),
        ("1,25,000", "125000"),
        ("1.5", "1,5"),
        ("1250,75", "1250.75"),
        ("0,125", ".125"),
        ("−5", "-5"),
        ("١٢", "12"),
        ("Twelve.", "12"),
        (r"So $\boxed{12}$.", "12"),
        (r"\boxed{12{,}500}", "12500"),
        (r"\boxed{\text{Paris}}", "Paris"),
        (r"\boxed{\frac{1}{2}}", r"\frac{1}{2}"),
        ("I count 11.<answer>12</answer>", "12"),
        (r"<answer>\boxed{12}</answer>", "12"),
        ("There are 3 speakers.", "3"),
        ("3. Two of them are women.", "3"),
        ("It is not 2 but 3.", "3"),
        ("First 5 barks, then 7. The answer is 12.", "12"),
        ("Answer: 11\nWait, I missed one.\nAnswer: 12", "12"),
        ("答案是12。", "12"),
        ("5回と7回なので、答えは12です。", "12"),
        ("Ответ: -3", "-3"),
        ("Yes, there is no doubt.", "yes"),
        ("No, it does not.", "no"),
        ("Yes", "true"),
        ("No.", "FALSE"),
        ("False", "no"),
        ("Emotion: happy", "happy"),
        ("It is Paris", "Paris"),
        ("It is a fox.", "A fox"),
        ("The city is Paris.", "Paris"),
        ("Paris. The speaker names its river.", "Paris"),
        ("The answer is Paris, not London.", "Paris"),
        ("I thought of London.\n**Final answer:** St. Louis", "St. Louis"),
        ("The speaker names a river in France.\n\nParis", "Paris"),
        ("Die Antwort lautet Köln.", "Köln"),
        ("答案是北京。", "北京"),
        ("정답은 서울입니다.", "서울"),
        ("The answer is $1000.", "$1,000"),
        ("Thirty", "30"),
        ("Twenty-five", "25"),
        ("one hundred", "100"),
        ("There are two hundred and five barks.", "205"),
        ("25", "twenty-five"),
        ("Drei.", "3"),
        ("einundzwanzig", "21"),
        ("Trois", "3"),
        ("quatre-vingt-dix", "90"),
        ("Un.", "1"),
        ("Un chien aboie trois fois.", "3"),
        ("Hay treinta y dos personas.", "32"),
        ("twaalf", "12"),
        ("三", "3"),
        ("一共有三个人。", "3"),
        ("两百零五", "205"),
        ("3", "三"),
        ("다섯", "5"),
        ("двадцать пять", "25"),
        ("dwadzieścia pięć", "25"),
        ("On iki", "12"),
        ("dua puluh lima", "25"),
        ("dua belas", "12"),
        ("tolv", "12"),
        ("It barks 3 times, due to the noise on the street.", "3"),
        ("1/2", "0.5"),
        ("0.75", "3/4"),
        ("½", "0.5"),
        ("\\boxed{\\frac{1}{2}}", "0.5"),
        ("The answer is Paris, although some would choose London.", "Paris"),
        ("The answer is Paris. A common mistake is to answer London.", "Paris"),
        ("Het antwoord is Paris.", "Paris"),
        ("No, I cannot hear any dog.", "no"),
        ("Hayır.", "no"),
    ],
)
def test_the_final_answer_counts_in_any_form(reply, expected):
    assert exact_match(reply, ("another", expected)) is True


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("-5", "5"),
        (".5", "5"),
        ("007", "7"),
        ("12,500", "500"),
        ("12,500", "12.5"),
        ("1.500", "1500"),
        ("1,5", "15"),
        ("3/4", "3"),
        ("2-3", "2"),
        ("twenty-two", "2"),
        ("12+", "12"),
        ("6/8", "3/4"),
        ("1/3", "0.3"),
        ("十三", "3"),
        ("10000000000000000000000000000001", "10000000000000000000000000000002"),
        ("I counted 12 at first. The answer is 13.", "12"),
        (r"12? \boxed{13}", "12"),
        ("No.", "yes"),
        ("C", "C++"),
        ("C++", "C"),
        ("minor", "A minor"),
        ("London", "Paris"),
        ("1e3", "1"),
        ("Yes", "false"),
        ("The answer is Paris. Wait, London.", "Paris"),
        ("It is like Paris. Answer: London", "Paris"),
    ],
)
def test_another_answer_is_wrong(reply, expected):
    assert exact_match(reply, (expected,)) is False


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("", "?"),
        ("12 or 13", "12"),
        ("The answer is 12, or maybe 13.", "12"),
        (r"\boxed{13} or \boxed{12}", "12"),
        ("1, 2, 3, 4", "1"),
        ("1. Listen.\n2. Count.", "1"),
        ("It is not 12.", "12"),
        ("More than 12.", "12"),
        ("12 million", "12"),
        ("12 or more", "12"),
        ("12, or more", "12"),
        ("There are 12 barks or more.", "12"),
        ("12 at least", "12"),
        ("12以上", "12"),
        ("12万", "12"),
        ("三四", "3"),
        ("1½", "5.5"),
        ("Paris is not the answer.", "Paris"),
        ("Paris is not correct; it is Lyon.", "Paris"),
        ("Paris, but that is wrong.", "Paris"),
        ("Paris. That is not the answer.", "Paris"),
        ("Paris değil.", "Paris"),
        ("Some would say the answer is Paris.", "Paris"),
        ("A dog is not audible in this clip.", "dog"),
        ("Happy is not how I would describe it.", "happy"),
        ("No, I cannot hear any audio.", "no"),
        ("No. I did not receive a recording.", "no"),
        ("No, sorry, I am unable to process audio.", "no"),
        ("No, I cannot tell.", "no"),
        ("There is no audio, so I cannot tell.", "no"),
        ("It is not Paris.", "Paris"),
        ("Paris or London", "Paris"),
        ("Paris Hilton", "Paris"),
        ("London or Paris", "Paris"),
        ("Paris, London, Rome", "Paris"),
        ("Paris\nLondon", "Paris"),
        ("London\nParis", "Paris"),
        ("The answer is Paris. Or perhaps London.", "Paris"),
        ("I do not know.", "Paris"),
    ],
)
def test_a_hedge_or_no_answer_is_unparsed(reply, expected):
    assert exact(reply, AnswerKey((expected,))) == {"exact_match": 0, "unparsed": 1}


def test_turkish_capitals_match_their_own_small_letters():
    assert exact_match("IŞIK", ("ışık",), "tr")


def test_the_language_says_what_a_point_before_three_digits_is():
    assert exact_match("1.500", ("1500",), "de")
    assert exact_match("1,500", ("1.5",), "de")
    assert not exact_match("1.500", ("1.5",), "de")


@settings(derandomize=True, deadline=None)
@given(st.integers(-(10**12), 10**12), st.integers(1, 99), st.integers(1, 10**6))
def test_a_number_matches_itself_alone_however_it_is_written(whole, cents, more):
    english = f"{whole:,}.{cents:02}"
    german = english.translate(str.maketrans(",.", ".,"))
    for written in (english, german, german.replace(".", "\u202f")):
        for reply in (written, f"The answer is {written}."):
            assert exact_match(reply, (f"{whole}.{cents:02}",))
            assert exact_match(reply, (f"{whole + more}.{cents:02}",)) is False


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text(min_size=1).filter(str.strip) | st.text("a1.,-+ ", min_size=1).filter(str.strip))
def test_any_answer_matches_itself_and_nothing_else_fails(answer):
    assert exact_match(answer, (answer,))
    assert not exact_match(answer, ("zebra crossing",))


@pytest.mark.parametrize("unit", ["1 ", "111 ", "9", "1,", "is ", "word ", "*", "answer: "])
def test_a_looping_reply_is_read(unit):
    """Quadratic time would take far longer than the suite allows a test."""
    assert not exact_match(unit * 20_000, ("Paris", "12"))
