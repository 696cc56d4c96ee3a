"""Removes what models and data sets write around the spoken words."""

import re

from earpiece.wire.reply.reasoning import without_reasoning

# Sounds and gaps that transcripts note. Other words in brackets may have been spoken.
_NOT_SPEECH = (
    r"(?:vocali[sz]ed|spoken|background)?[-_ ]?noise|laugh(?:ter|s|ing)?|cough(?:s|ing)?|sighs?"
    r"|breath(?:ing)?|sneeze|lip[-_ ]?smack|smack|throat[-_ ]?clear(?:ing)?|clears[-_ ]throat"
    r"|music|applause|sil(?:ence)?|pause|blank_audio|no[-_ ]?speech|non[-_ ]?speech|crosstalk"
    r"|inaudible|unintelligible|disfluency|hesitation|unk|spn|nsn|other"
)
_NOTES = re.compile(rf"[<\[{{] ?(?:{_NOT_SPEECH}) ?[>\]}}]", re.IGNORECASE)
_WRAPPERS = re.compile(r"</?(?:answer|transcript|transcription|translation)>", re.IGNORECASE)
_TAGS = re.compile(
    r"(?:language [A-Za-z,]{1,60} ?)?<asr_text>"  # Qwen3-ASR's header, once per chunk
    r"|<\|[^<>|\n]{1,40}\|>"  # special tokens, such as Whisper's <|en|> and <|0.00|>
    r"|(?i:<(?:comma|period|questionmark|exclamationpoint)>)"  # GigaSpeech's punctuation
    r"|\AWEBVTT\b|^(?:\d{1,6}\r?\n)?[\d:.,]{9,12} --> [\d:.,]{9,12}",  # subtitles' cues
    re.MULTILINE,
)


def strip_markup(text: str) -> str:
    """Returns the text without reasoning blocks, headers, tags and subtitle times."""
    return _TAGS.sub(" ", without_reasoning(text)).strip()


def unwrapped(text: str) -> str:
    """Returns the text without tags such as <answer>. What they hold stays."""
    return _WRAPPERS.sub(" ", text).strip()


def spoken_text(text: str) -> str:
    """What an error rate counts of a transcript. As an answer, "[Music]" would be no markup."""
    return _NOTES.sub(" ", unwrapped(strip_markup(text)))
