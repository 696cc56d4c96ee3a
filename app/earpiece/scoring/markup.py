"""Removes what models and data sets write around the spoken words."""

import re

from earpiece.wire.reply.reasoning import without_reasoning

_TAGS = re.compile(
    r"(?:language [A-Za-z,]{1,60} ?)?<asr_text>"  # Qwen3-ASR's header, once per chunk
    r"|<\|[^<>|\n]{1,40}\|>"  # special tokens, such as Whisper's <|en|> and <|0.00|>
    r"|(?i:<(?:comma|period|questionmark|exclamationpoint|sil|music|noise|other)>)"  # GigaSpeech
    r"|\AWEBVTT\b|^(?:\d{1,6}\r?\n)?[\d:.,]{9,12} --> [\d:.,]{9,12}",  # subtitles' cues
    re.MULTILINE,
)


def strip_markup(text: str) -> str:
    """Returns the text without reasoning blocks, headers, special tokens and subtitle times."""
    return _TAGS.sub(" ", without_reasoning(text)).strip()
