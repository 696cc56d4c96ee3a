"""Exact match between a reply and an accepted answer."""

import re
import unicodedata
from decimal import Decimal

_WRAPPING = re.compile(r"""^[\s"'“”‘’`*]+|[\s"'“”‘’`*.!?。]+$""")
_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9]\d*)(?:\.\d+)?|\.\d+)")


def exact_match(reply: str, expected: tuple[str, ...]) -> bool:
    return _plain(reply) in map(_plain, expected)


def _plain(text: str) -> str | Decimal:
    """Drops case, spacing, quotes and a final stop. Keeps signs: -5 is not 5, and C++ is not C."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    text = _WRAPPING.sub("", text) or text
    return Decimal(text) if _NUMBER.fullmatch(text) else text
