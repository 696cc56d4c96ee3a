"""What counts as a loop, and what is left of a reply without it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.cli.demo import RECORDING
from earpiece.wire.reply.answers import remove_loops
from earpiece.wire.reply.loops import find_loops, has_loop
from tests.support.shared import shared

STORY = " ".join(RECORDING.with_suffix(".txt").read_text().split())
ORDINARY = [
    STORY,
    f"{STORY[:350]} {STORY[:350]}",
    "No, no, no, no, no, no, no, no, that is not what I said.",
    "Can you hear me now? Can you hear me now? Can you hear me now? Good.",
    "The card number is 0000 0000 0000 0000, and the code is 000.",
    " ".join(f"{number}," for number in range(1, 300)),
    " ".join(f"Speaker {n % 2 + 1}: {line}." for n, line in enumerate(STORY.split(". "))),
    "Да, да, да, да, да, да. Завтра утром мы поедем на вокзал и встретим там бабушку.",
    "对对对对对对,我们明天早上去火车站接奶奶,然后一起回家吃饭。",
    "नहीं, नहीं, नहीं, नहीं, नहीं, नहीं, कल सुबह हम स्टेशन जाएँगे और दादी से मिलेंगे।",
    "พรุ่งนี้เช้าเราจะไปสถานีรถไฟเพื่อรับคุณยาย แล้วกลับบ้านมากินข้าวด้วยกัน",
    "Before." + " " * 200 + "After.",
    "",
]
PHRASES = [
    "you ",
    "Thank you. ",
    "4-",
    "... ",
    "谢谢观看",
    "ん",
    "спасибо ",
    "धन्यवाद ",
    "شكرا ",
    "감사합니다 ",
]


@pytest.mark.parametrize("text", ORDINARY, ids=lambda text: ascii(text[:16]))
def test_ordinary_speech_is_no_loop(text):
    assert not has_loop(text)


def test_no_real_transcript_is_a_loop():
    paths = [*shared("speech").glob("*.txt"), *shared("hard-speech").glob("*/*.txt")]
    assert len(paths) >= 20
    assert not has_loop(" ".join(path.read_text("utf-8") for path in paths))


@pytest.mark.parametrize("phrase", PHRASES, ids=ascii)
def test_a_loop_is_found_in_any_script(phrase):
    assert list(find_loops(phrase * 40)) == [(0, 40 * len(phrase))]


def test_a_loop_whose_copies_differ_is_found():
    copies = ("Thank you very much" + ".,!"[number**2 % 17 % 3] for number in range(60))
    assert has_loop(" ".join(copies))
    assert has_loop(" ".join(f"I am going to the shop{'.!'[n.bit_count() % 2]}" for n in range(60)))


@given(st.integers(0, 500), st.integers(0, 500), st.integers(20, 350), st.integers(5, 12))
def test_a_loop_is_found_wherever_it_lies(before, start, length, copies):
    phrase = STORY[start : start + length].upper()
    [(first, last)] = find_loops(STORY[:before] + phrase * copies + STORY[before:])
    assert first < before + length
    assert last > before + length * (copies - 1)


@given(st.lists(st.tuples(st.text("ab .的", max_size=6), st.integers(1, 60)), max_size=8))
def test_loops_lie_in_order_within_the_text(runs):
    text = "".join(phrase * copies for phrase, copies in runs)
    edges = [0, *(edge for span in find_loops(text) for edge in span), len(text)]
    assert edges == sorted(edges)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("I have two cats " + "yes " * 40, "I have two cats"),
        ("Hello there. " + "Thank you. " * 20 + "That is all.", "Hello there. That is all."),
        ("Hello there. " + "Thank you. " * 20 + "Tha", "Hello there."),
        ("我们明天见。" + "谢谢观看" * 20, "我们明天见。"),
        ("4-5-6-7-8-" + "10-" * 99, ""),
    ],
)
def test_the_words_around_a_loop_are_kept(text, left):
    choice = {"message": {"content": text}, "logprobs": {"content": [{"token": "I"}]}}
    remove_loops(choice, 2)
    assert choice == {"message": {"content": left}, "logprobs": None}


def test_segments_and_words_lose_the_loop_too():
    said = [" Hello there.", *[" Thank you."] * 20, " Goodbye."]
    transcript = {
        "text": "".join(said),
        "segments": [{"start": at, "text": text} for at, text in enumerate(said)],
        "words": [{"word": word.strip(".")} for word in "".join(said).split()],
    }
    remove_loops(transcript, 2)
    assert transcript == {
        "text": "Hello there. Goodbye.",
        "segments": [{"start": 0, "text": " Hello there."}, {"start": 21, "text": " Goodbye."}],
        "words": [{"word": "Hello"}, {"word": "there"}, {"word": "Goodbye"}],
    }


@pytest.mark.parametrize(
    "line",
    [
        "We will sail away tonight. ",
        "今夜我们一起远航。",
        "오늘 밤 우리는 떠나요 ",
        "Уплывём мы этой ночью. ",
    ],
)
def test_repetition_goes_only_if_it_cannot_be_spoken_in_the_time(line):
    chorus, loop = {"text": line * 8}, {"text": line * 60}
    assert has_loop(chorus["text"])
    remove_loops(chorus, 28)
    remove_loops(loop, 28)
    assert (chorus["text"], loop["text"]) == (line * 8, "")


def test_a_chorus_stays_beside_a_loop():
    chorus = "We will sail away tonight. " * 5 + "Good night."
    answer = {"text": f"{chorus} " + "Thank you. " * 90}
    remove_loops(answer, 28)
    assert answer["text"].strip() == chorus


@pytest.mark.parametrize(
    "count",
    ["1, 2, 3, 4. ", "1-2-3-4, 1-2-3-4! ", "5 6 7 8 and ", "10, 20, 30, 40. ", "١، ٢، ٣، ٤. "],
)
def test_counting_goes_only_if_it_cannot_be_spoken_in_the_time(count):
    real, loop = ({"text": f"Ready! {count * copies}Well done."} for copies in (8, 80))
    assert has_loop(real["text"])
    remove_loops(real, 25)
    remove_loops(loop, 25)
    assert (real["text"], loop["text"]) == (f"Ready! {count * 8}Well done.", "Ready! Well done.")


@pytest.mark.parametrize(
    "said", ["It is 555 0199 1234!", "42!", "Go: " + "1, 2, 3, 4, " * 7 + "5!"]
)
@pytest.mark.parametrize("loop", ["Thank you. " * 90, "7-8-" + "9-" * 200, "0" * 300, "♪ " * 50])
def test_numbers_beside_a_loop_are_kept(said, loop):
    answer = {"text": f"{said} {loop}"}
    remove_loops(answer, 25)
    assert answer["text"].strip() == said
