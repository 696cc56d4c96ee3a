"""Numbers as spreadsheets write them: as text, with a decimal comma, or as true and false."""

import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

_DECIMAL_COMMA = re.compile(r"[-+\u2212]?(?:\d+|\d{1,3}(?:[. \xa0\u202f]\d{3})+),\d+")


class AmbiguousNumber(Exception):
    """A number whose point or comma may separate thousands. The message gives the fix."""


def parse_number(text: str) -> float:
    """Reads a decimal point or comma. Returns NaN for text that is not a number."""
    text = _plain(text)
    if "," in text and _MAYBE_THOUSANDS.fullmatch(text):
        whole, fraction = text.replace(",", ""), text.replace(",", ".")
        raise AmbiguousNumber(f"{text} can be read in two ways. Write {whole} or {fraction}.")
    with suppress(ValueError):
        return math.nan if "_" in text else float(text.replace(",", "."))  # 1_0 is not 10
    return math.nan


def has_decimal_comma(text: str) -> bool:
    """Whether the text is a number whose comma cannot be one between thousands."""
    return bool(_DECIMAL_COMMA.fullmatch(text)) and not _MAYBE_THOUSANDS.fullmatch(text)


def with_decimal_point(text: str, *, commas_are_decimal: bool) -> str:
    """Rewrites a number such as 1.250,75, from a table that may have decimal commas.

    `commas_are_decimal` says that its other cells prove it. Other text is returned unchanged.
    """
    if _MAYBE_THOUSANDS.fullmatch(text) and ("," in text) != commas_are_decimal:
        whole, fraction = re.sub("[.,]", "", text), text.replace(".", ",")
        fraction = fraction[:-1] if fraction.endswith("0") else f"{fraction}0"
        raise AmbiguousNumber(f"{text} can be read in two ways. Write {whole} or {fraction}.")
    if not _DECIMAL_COMMA.fullmatch(text):
        return text
    whole, fraction = _plain(text).split(",")
    return f"{re.sub('[. ]', '', whole)}.{fraction.rstrip('0')}".removesuffix(".")


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower().replace("\u2212", "-")


class Numerals:
    """The number reader for one file. 1.234 is ambiguous if the file also has a decimal comma."""

    def __init__(self) -> None:
        self._decimal_comma: str | None = None
        self._doubtful_point: str | None = None

    def read(self, value: Any) -> float | None:
        """Returns None for anything but a finite number."""
        with suppress(ValueError, TypeError, OverflowError):
            number = self._parse(_plain(value)) if isinstance(value, str) else float(value)
            if math.isfinite(number):
                return number
        return None

    def _parse(self, text: str) -> float:
        if math.isnan(number := parse_number(text)):
            return _TRUTH.get(text, math.nan)
        if "," in text:
            self._decimal_comma = text[:20]
        elif _MAYBE_THOUSANDS.fullmatch(text):
            self._doubtful_point = text
        if self._decimal_comma and self._doubtful_point:
            raise AmbiguousNumber(
                f"beside {self._decimal_comma}, {self._doubtful_point} can be read in two ways. "
                "Use one decimal mark, and none between thousands."
            )
        return number
