import pytest

from earpiece.wire.request.task_types import is_listed, task_kind

KNOWN = {
    "asr": "asr ASR-PC ASR_LEADERBOARD Multilingual-ASR OpenASR CER Hallucination PC-Rate "
    "transcription speech-to-text automatic_speech_recognition",
    "ast": "AST Translation speech_translation speech-to-text-translation S2TT",
    "question": "qa MCQ summarization Summarisation summary spoken_qa question-answering "
    "multiple_choice emotion_classification audio-captioning",
}


@pytest.mark.parametrize("kind", KNOWN)
@pytest.mark.parametrize("case", [str, str.lower, str.upper, str.swapcase])
def test_a_type_is_known_in_any_letter_case(kind, case):
    names = KNOWN[kind].split()
    assert {name: task_kind(case(name)) for name in names} == dict.fromkeys(names, kind)


def test_capitals_can_separate_words():
    assert task_kind("AudioQA") == task_kind("QuestionAnswering") == "question"


@pytest.mark.parametrize("name", [None, "", "diarization", "aqua", "podcast", "asr_qa", "会议"])
def test_any_other_type_is_unknown(name):
    assert task_kind(name) is None


def test_a_listed_type_stands_for_its_other_spellings():
    asked = ["asr", "ASR-PC", "Translation", "Lyrics", "QA", "mcq", "other", None]
    listed = [name for name in asked if is_listed(name, ["ASR", "ast", "lyrics", "qa"])]
    assert listed == ["asr", "ASR-PC", "Translation", "Lyrics", "QA"]
