"""Whisper's text normalisers, which most papers apply before they count word errors."""

import re
from collections.abc import Callable
from functools import cache

_ENGLISH = re.compile(r"\s*(?:en|eng|english)?\s*(?:[-_(].*)?", re.IGNORECASE)
_BRACKETS = [("<[", ">]", re.compile(r"[<\[][^>\]]*[>\]]")), ("(", ")", re.compile(r"\([^)]+\)"))]
_LONG_PAUSE = re.compile(r"(?:\s|\b(?:hmm|mm|mhm|mmm|uh|um)\b){20,}+")


def whisper_words(text: str, language: str | None) -> list[str]:
    """Applies the English normaliser, or the basic one if the language is another."""
    english, basic = _normalisers()
    text = _without_brackets(text.lower())
    if not _ENGLISH.fullmatch(language or ""):
        return basic(text).split()
    try:
        return english(_LONG_PAUSE.sub("  ", text)).split()
    except (AssertionError, ValueError):  # it cannot write a number of over 4,300 digits
        return basic(text).split()


def _without_brackets(text: str) -> str:
    """Removes bracketed text as the normalisers would.

    Their patterns take quadratic time on brackets that never close, and on long pauses.
    """
    for openers, closers, pattern in _BRACKETS:
        end = max(map(text.rfind, closers)) + 1
        text = pattern.sub("", text[:end]) + text[end:].translate(
            dict.fromkeys(map(ord, openers), "|")
        )
    return text


@cache
def _normalisers() -> tuple[Callable[[str], str], Callable[[str], str]]:
    from whisper_normalizer.basic import BasicTextNormalizer  # type: ignore[import-untyped]
    from whisper_normalizer.english import EnglishTextNormalizer  # type: ignore[import-untyped]

    english = EnglishTextNormalizer()
    for word in ("kinda", "sorta", "dunno", "cause"):  # the package's own rules, not OpenAI's
        english.replacers.pop(rf"\b{word}\b", None)
    return english, BasicTextNormalizer()
