"""Cues, the times of their words, and text that the model gave no times."""

import csv
import re
from itertools import accumulate, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.proxy.pauses import SoundFinder
from earpiece.wire.reply.subtitles import (
    are_usable,
    dialogue_cues,
    read_subtitles,
    spaced,
    write_subtitles,
)
from earpiece.wire.reply.timing import Passage, missing_text, timed_words
from earpiece.wire.reply.transcripts import TranscriptJoiner
from tests.support import audio
from tests.support.shared import shared
from tests.support.speech import product_cuts, read_recordings
from tests.support.subtitles import usable_cues, words_in

WORDS = st.sampled_from(
    [
        "a",
        "the",
        "Dr.",
        "Yes.",
        "well,",
        "Donaudampfschifffahrt",
        "?",
        "—",
        "12",
        "Привет!",
        "नमस्ते।",
    ]
)
MARKUP = st.sampled_from(
    ["<b>", "a<b", "&amp;", "{\\an8}", "-->", "--", ">", "\n\n", "WEBVTT", "\0"]
)
UNSPACED = st.text("你好世界。，「」カーっกำเขี้GPU", min_size=1, max_size=90)
TEXTS = st.lists(WORDS | MARKUP | UNSPACED | st.text(max_size=60), max_size=30).map(" ".join)
TIMES = st.floats(0, 32)
SEGMENTS = st.lists(
    st.fixed_dictionaries({"start": TIMES, "end": TIMES, "text": TEXTS}), max_size=4
)
SOUND = st.lists(st.integers(0, 1500), unique=True, max_size=30).map(
    lambda frames: [(a / 50, b / 50) for a, b in pairwise(sorted(frames))][::2]
)
KINDS = st.sampled_from(["srt", "vtt"])


def subtitles(chunks, kind="srt", seconds=30):
    """The cues for chunks of equal length, each a reply or a reply with its sound."""
    joiner = TranscriptJoiner({"response_format": kind})
    for number, chunk in enumerate(chunks):
        reply, sound = chunk if isinstance(chunk, tuple) else (chunk, ())
        joiner.add(reply, number * seconds, (number + 1) * seconds, sound)
    text = joiner.write(joiner.reply(None))[0].decode()
    return usable_cues(text, kind, len(chunks) * seconds), text


def texts(cues):
    return [said for _, _, said in cues]


def signs(text):
    """What a reader sees of a text, whatever its lines."""
    seen = "".join(
        sign for sign in text if not (sign.isspace() or sign in "\x7f\u2060" or sign < " ")
    )
    return seen.replace("→", "-->")


@given(st.lists(st.tuples(TEXTS, SOUND), min_size=1, max_size=3), KINDS)
def test_any_text_without_times_gives_usable_cues_that_lose_nothing(chunks, kind):
    cues, _ = subtitles([({"text": text}, sound) for text, sound in chunks], kind)
    assert signs("".join(texts(cues))) == signs("".join(text for text, _ in chunks))


@given(st.lists(st.tuples(SEGMENTS, SOUND), min_size=1, max_size=2), KINDS)
def test_segments_at_any_times_give_usable_cues_that_lose_nothing(chunks, kind):
    cues, _ = subtitles([({"text": "", "segments": some}, sound) for some, sound in chunks], kind)
    in_order = [one for some, _ in chunks for one in sorted(some, key=lambda one: one["start"])]
    assert signs("".join(texts(cues))) == signs("".join(one["text"] for one in in_order))


@given(st.lists(WORDS, min_size=1, max_size=90), SOUND, KINDS)
def test_words_stay_whole_and_our_own_subtitles_read_back(words, sound, kind):
    cues, text = subtitles([({"text": " ".join(words)}, sound)], kind)
    assert words_in(cues) == words
    assert read_subtitles(text, kind) == [pytest.approx(cue) for cue in cues]
    assert are_usable(text, kind)


@given(
    st.text() | st.text("0:,.-> \n1a", max_size=80).map("00:00:01,000 --> 00:00:02,000".__add__),
    KINDS,
)
def test_any_file_can_be_read(text, kind):
    assert len(read_subtitles(text, kind)) <= text.count("-->")


def test_cues_end_with_sentences_and_wait_out_a_pause():
    sentences = ["Dr. Lee opened the door.", "Nobody was there!", "So she went home again."]
    cues, _ = subtitles([({"text": " ".join(sentences)}, [(1, 3.4), (3.8, 5), (12, 14)])])
    assert cues == [(1, 3.4, sentences[0]), (3.8, 5, sentences[1]), (12, 14, sentences[2])]


def test_a_long_sentence_breaks_at_its_clauses():
    first = "When the rain had stopped at last, we walked down to the old harbour,"
    second = "where the boats were already coming in."
    cues, _ = subtitles([{"text": f"{first} {second}"}], seconds=7)
    assert texts(cues) == [first.replace(", ", ",\n"), second]


def test_a_script_without_spaces_breaks_at_its_own_punctuation():
    sentences = [
        "今天天气很好，我们一起去公园散步吧。",
        "「好的，我马上就来。」",
        "他拿着iPhone出门了。",
    ]
    cues, _ = subtitles([{"text": "".join(sentences)}], seconds=12)
    assert texts(cues) == sentences


def test_no_line_of_thai_splits_a_letter_from_its_vowel():
    cues, _ = subtitles([{"text": "เขาไปทำงานที่โรงเรียนแล้ว" * 12}])
    lines = "\n".join(texts(cues)).split("\n")
    assert not [line for line in lines if line[0] in "าำี่้" or line[-1] in "เไโแ"]


# Model-labelled: a space parts two words, and a hyphen two written syllables.
SYLLABLES = {
    "Thai": "วัน-นี้ เรา จะ มา พูด คุย เกี่ยว กับ การ พัฒ-นา เทค-โน-โล-ยี ปัญ-ญา ประ-ดิษฐ์ และ ผล กระ-ทบ ที่ "
    "มี ต่อ สัง-คม ไทย ใน อ-นา-คต ซึ่ง เป็น เรื่อง สำ-คัญ มาก กว่า สำ-หรับ เด็ก ทุก คน ถูก ระ-บุ ชาติ "
    "วิ-เคราะห์ แสดง อยู่ หมี ความ จริง เหตุ เปลี่ยน แปลง ครอบ-ครัว จันทร์ หนึ่ง เพื่อน สวย",
    "Lao": "ມື້ ນີ້ ພວກ ເຮົາ ຈະ ເວົ້າ ກ່ຽວ ກັບ ການ ພັດ-ທະ-ນາ ແລະ ຜົນ ກະ-ທົບ ຕໍ່ ສັງ-ຄົມ ລາວ ໃນ ອະ-ນາ-ຄົດ "
    "ຫຼາຍ ຄົນ ຢາກ ຮຽນ ໜັງ-ສື ຢູ່ ວຽງ-ຈັນ ຄວາມ ຫວັງ ເມືອງ ຂອງ",
    "Khmer": "ថ្ងៃ នេះ យើង នឹង ពិ-ភាក្សា អំ-ពី ការ អ-ភិ-វឌ្ឍ បច្ចេក-វិទ្យា និង ផល ប៉ះ-ពាល់ រ-បស់ វា ទៅ លើ "
    "សង្គម កម្ពុ-ជា នា ពេល អ-នា-គត សម្រាប់ ជាតិ ប្រ-ទេស បង្ហាញ",
    "Myanmar": "ယ-နေ့ ကျွန်ုပ် တို့ သည် ဉာဏ်-ရည် တု နည်း-ပ-ညာ ဖွံ့-ဖြိုး တိုး-တက် မှု နှင့် လူ့ အ-ဖွဲ့ အ-စည်း "
    "အ-ပေါ် သက်-ရောက် များ အင်္ဂ-လိပ် ကမ္ဘာ ဆွေး-နွေး ကြ မည်",
}


@pytest.mark.parametrize("script", SYLLABLES)
@given(st.randoms(), SOUND)
def test_no_line_ends_inside_a_syllable(script, random, sound):
    words = SYLLABLES[script].split()
    syllables = "-".join(random.sample(words, len(words)) * 2).split("-")
    cues, _ = subtitles([({"text": "".join(syllables)}, sound)])
    lines = "\n".join(texts(cues)).split("\n")
    assert "".join(lines) == "".join(syllables)
    assert set(accumulate(map(len, lines))) <= set(accumulate(map(len, syllables)))


@pytest.mark.parametrize("script", SYLLABLES)
def test_lines_prefer_to_end_between_words(script):
    words = SYLLABLES[script].replace("-", "").split()[:24]
    cues, _ = subtitles([{"text": "".join(words)}], seconds=8)
    lines = "\n".join(texts(cues)).split("\n")
    assert len(lines) > 1
    assert set(accumulate(map(len, lines))) <= set(accumulate(map(len, words)))


def test_the_models_times_are_kept_and_two_speakers_share_no_cue():
    turns = [(1, 3, "so we went there", "A"), (3, 3.3, "right", "B"), (3.3, 6, "and left", "A")]
    segments = [dict(zip(("start", "end", "text", "speaker"), one, strict=True)) for one in turns]
    assert subtitles([{"text": "", "segments": segments}])[0] == [turn[:3] for turn in turns]


@given(st.lists(st.tuples(TIMES, TIMES, TEXTS), min_size=1, max_size=3), KINDS)
def test_speakers_at_once_get_usable_cues_that_lose_nothing(turns, kind):
    said = {f"#{n}: ": Passage(*sorted(times), text) for n, (*times, text) in enumerate(turns)}
    cues = spaced(dialogue_cues(sorted(said.items(), key=lambda one: one[1].start)), 0, 60)
    shown = "\n".join(texts(usable_cues(write_subtitles(cues, kind), kind, 60)))
    parts = re.split(r"(?m)^(#\d:)", shown)
    for label, passage in said.items():
        own = [text for whose, text in pairwise(parts) if whose == label.strip()]
        assert signs("".join(own)) == signs(passage.text)


def test_word_times_place_the_punctuated_text():
    spans = {"One": (1, 2), "two": (2, 3), "three": (20, 21.5)}
    words = [{"word": word, "start": start, "end": end} for word, (start, end) in spans.items()]
    cues, _ = subtitles([{"text": "One, two. Three!", "words": words}])
    assert cues == [(1, 3, "One, two."), (20, 21.5, "Three!")]


@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=8), st.booleans())
def test_just_the_text_between_segments_is_missing(stretches, is_spaced):
    word = "w{} ".format if is_spaced else lambda number: chr(0x4E00 + number)
    borders = pairwise([0, *accumulate(size for size, _ in stretches)])
    parts = [Passage(a, b, "".join(map(word, range(a, b)))) for a, b in borders]
    timed = [part for part, (_, has_times) in zip(parts, stretches, strict=True) if has_times]
    whole = "".join(part.text for part in parts)
    missing = missing_text(timed, whole, parts[-1].end).values()
    assert signs("".join(part.text for part in sorted([*timed, *missing]))) == signs(whole)


def test_a_chorus_is_completed_and_not_doubled():
    chorus = "la di da oh yes my dear " * 50
    timed = Passage(1, 9, " ".join(chorus.split()[2:72]))
    missing = missing_text([timed], chorus, 90).values()
    assert " ".join(part.text for part in sorted([timed, *missing])) == chorus.strip()


def test_a_word_that_two_calls_heard_differently_is_not_added_twice():
    timed = [Passage(0, 3, "Good morning, this is the")]
    missing = missing_text(timed, "Good mourning. This is thee news of the day.", 9)
    assert missing == {1: Passage(3, 9, "news of the day.")}


def test_pauses_bring_estimated_times_closer_on_read_speech():
    """Each 30 s chunk's words, with no punctuation, against their forced alignment."""
    with_pauses, without, folder = [], [], shared("speech")
    for recording in read_recordings(folder):
        with (folder / f"{recording.name}.words.tsv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        cuts = product_cuts(recording.samples, 0, at_pauses=True)
        for first, last in pairwise([0, *cuts, len(recording.samples)]):
            start, end, finder = first / audio.RATE, last / audio.RATE, SoundFinder()
            finder.add(audio.to_wav(recording.samples[first:last]))
            said = [row for row in rows if start <= float(row["start"]) < end]
            passage = Passage(0, end - start, " ".join(row["word"] for row in said))
            for errors, sound in ((with_pauses, finder.spans()), (without, ())):
                words = zip(timed_words(passage, sound), said, strict=True)
                errors += [abs(start + word.start - float(row["start"])) for word, row in words]
    median, high = np.percentile(with_pauses, (50, 95))
    assert (round(median, 1), round(high, 1)) == (0.3, 1.4)  # as docs/performance.md says
    assert median < 0.8 * np.median(without)
