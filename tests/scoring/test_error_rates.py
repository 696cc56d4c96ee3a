"""The three error rates, against whisper-normalizer and jiwer."""

import jiwer
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from earpiece.errors import BadRequest
from earpiece.scoring.error_rates import check_reference, compared, count_errors, normalise

ENGLISH, BASIC = EnglishTextNormalizer(), BasicTextNormalizer()
PIECES = [
    *[
        "Mr.",
        "twenty",
        "five",
        "dollars",
        "and",
        "a",
        "half",
        "colour",
        "won't",
        "he",
        "'d",
        "been",
        "'s",
        "1,000",
        "3.5",
        "%",
        "um",
        "Uh",
        "É",
        "İ",
    ],
    *"()[]<>.,-\n    ",
    "uh " * 25,
    " " * 30,
    "नमस्ते",
    "今天",
]
texts = st.lists(st.sampled_from(PIECES) | st.just(" "), max_size=25).map("".join)


def by_jiwer(process, expected, heard):
    found = process(expected, heard)
    errors = found.substitutions + found.deletions + found.insertions
    return errors, found.hits + found.substitutions + found.deletions


@settings(max_examples=300, derandomize=True, deadline=None)
@given(texts, texts, st.sampled_from([None, "en", "en-GB", "English", "eng_Latn", "de", "enm"]))
def test_the_counts_equal_those_of_the_usual_libraries(reference, reply, language):
    whisper = BASIC if language in ("de", "enm") else ENGLISH
    ours = normalise(reference), normalise(reply)
    assert count_errors(reference, reply, language)[:6] == (
        *by_jiwer(jiwer.process_words, *ours),
        *by_jiwer(jiwer.process_words, whisper(reference), whisper(reply)),
        *by_jiwer(jiwer.process_characters, *(text.replace(" ", "") for text in ours)),
    )


def test_only_whispers_rate_forgives_spellings_and_numbers():
    found = count_errors("Mister Gray paid twenty dollars.", "Mr. Grey paid $20")
    assert (found.word_errors, found.reference_words) == (4, 5)
    assert (found.whisper_errors, found.whisper_words) == (0, 4)
    assert compared("wer_whisper", "Mr. Grey", "").expected == ["mister", "gray"]
    assert compared("cer", "A b!", "").expected == "ab"


@pytest.mark.parametrize("language", ["tr", "Turkish", "az", None])
def test_turkish_has_two_letters_i(language):
    found = count_errors("IŞIK YANDI İYİ", "ışık yandı iyi", language)
    assert (found.word_errors, found.char_errors) == (0, 0)
    assert count_errors("ışık yandı", "işik yandı", language).word_errors == 1


def test_only_openais_own_rules_forgive_a_word():
    assert count_errors("the cause of it", "the because of it").whisper_errors == 1
    assert count_errors("kinda sorta", "kind of sort of").whisper_errors == 4


@pytest.mark.parametrize("word", ["word ", "语", "ก", "a,", "あ"])
def test_the_reference_limit_counts_words_as_the_rates_do(word):
    check_reference(word * 100_000)
    with pytest.raises(BadRequest, match="100,000 words"):
        check_reference(word * 100_001)


def test_what_follows_the_aligned_part_of_a_reply_is_counted_as_insertions():
    found = count_errors("红狐狸", "红狐狸" + "语" * 300_000, "zh")
    assert (found.word_errors, found.char_errors) == (300_000, 300_000)


@pytest.mark.parametrize(
    "text",
    [
        "language English<asr_text>Red fox",
        "language English<asr_text>Red language None<asr_text> language Chinese<asr_text>fox",
        "<think>Is it a\nfox?</think>\nRed fox",
        "The template opened this.</think>Red fox",
        "<think>a</think>Red <think>b</think>fox<think>and then it was cut",
        "<|startoftranscript|><|en|><|0.00|>Red fox<|1.20|>",
        "[noise] Red <unk> {breath} fox [LAUGHTER]",
        "<thinking>Hm.</thinking><answer>Red fox</answer>",
        "RED <COMMA> FOX <PERIOD> <SIL>",
        "1\n00:00:00,000 --> 00:00:01,000\nRed\n\n2\n00:00:01,000 --> 00:00:02,000\nfox\n",
        "WEBVTT\n\n00:00.000 --> 00:01.000\nRed fox\n",
    ],
)
def test_markup_is_no_word(text):
    assert count_errors("red fox", text) == count_errors(text, "red fox")
    assert count_errors("red fox", text)[:6] == (0, 2, 0, 2, 0, 6)


def test_spoken_words_before_a_header_stay():
    reply = "language English<asr_text>My language is Dutch language English<asr_text>you know"
    assert count_errors("my language is dutch you know", reply).word_errors == 0


@pytest.mark.parametrize("unit", ["< ", "(", "um ", "9", "one ", "nine decillion "])
def test_texts_that_stall_or_break_the_normaliser_are_scored(unit):
    found = count_errors("red fox", "red fox " + unit * 50_000)
    assert (found.reference_words, found.whisper_words) == (2, 2)
    assert found.word_errors == len(normalise(unit * 50_000).split())
