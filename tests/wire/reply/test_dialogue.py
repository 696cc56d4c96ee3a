"""Giving the words of a pack's transcript to its turns."""

from hypothesis import given, settings
from hypothesis import strategies as st

from earpiece.wire.reply.dialogue import Dialogue, Pack, PackedTurn, without_labels


def pack_of(lengths):
    turns, at = [], 0.25
    for number, seconds in enumerate(lengths):
        turns.append(PackedTurn(20 * number, 20 * number + seconds, at))
        at += seconds + 0.75
    return Pack(0, turns, None)


def texts(lengths, transcript):
    dialogue = Dialogue()
    dialogue.add(pack_of(lengths), transcript)
    return [turn["text"] for turn in dialogue.turns]


def test_without_times_the_turns_lengths_and_the_punctuation_decide():
    said = ["Hi.", "My name is Patricia Brown,", "I lost my debit card. Can you send one?", "Bye."]
    assert texts([0.4, 1.5, 2.4, 0.5], {"text": " ".join(said)}) == said
    said = ["Which one would you like to check?", "It has $134."]
    assert texts([1.3, 1.6], {"text": " ".join(said)}) == said
    said = ["你好。", "我的银行卡丢了，可以补办吗？", "谢谢。"]
    assert texts([0.5, 3, 0.5], {"text": "".join(said)}) == said


def test_a_segment_that_reaches_a_little_into_another_turn_gives_it_no_words():
    segments = [{"start": 0, "end": 2, "text": "Good morning."}]
    segments += [{"start": 2, "end": 5, "text": "Hi, my name is Pat."}]
    said = [segment["text"] for segment in segments]
    assert texts([2, 1.5], {"text": " ".join(said), "segments": segments}) == said


def test_only_labels_are_removed():
    assert without_labels("A: Plan B: go.\nB: A good one.") == "Plan B: go.\nA good one."


WORDS = st.lists(st.sampled_from(["a", "word,", "end.", "extraordinarily"]), max_size=40)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.floats(0.1, 8), min_size=1, max_size=8),
    st.lists(st.tuples(st.floats(0, 40), st.floats(0, 40), WORDS), max_size=5),
)
def test_whatever_the_times_every_word_lands_once_inside_a_turn(lengths, parts):
    segments = [{"start": a, "end": b, "text": " ".join(words)} for a, b, words in sorted(parts)]
    text, pack = " ".join(segment["text"] for segment in segments), pack_of(lengths)
    lines = Dialogue().add(pack, {"text": text, "segments": segments})
    assert without_labels("".join(line.text for line in lines)).split() == text.split()
    for segment, _ in lines:
        turn = pack.turns[int(segment["start"] // 20)]
        assert turn.start <= segment["start"] <= segment["end"] <= turn.end + 0.001
