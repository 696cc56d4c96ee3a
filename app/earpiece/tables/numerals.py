"""Scores as spreadsheets write them: as text, with a decimal comma, or as true and false."""

import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class AmbiguousNumber(Exception):
    """The text is the cause and the fix."""


class Numerals:
    """Reads one file's numbers. Whether 1.234 is in doubt depends on the others."""

    def __init__(self) -> None:
        self._decimal_comma: str | None = None
        self._doubtful_point: str | None = None

    def read(self, value: Any) -> float | None:
        """None for anything but a finite number."""
        with suppress(ValueError, TypeError, OverflowError):
            number = self._parse(value) if isinstance(value, str) else float(value)
            if math.isfinite(number):
                return number
        return None

    def _parse(self, text: str) -> float:
        text = unicodedata.normalize("NFKC", text).strip().lower().replace("\u2212", "-")
        if text in _TRUTH or "_" in text:  # Python would read 1_0 as 10
            return _TRUTH.get(text, math.nan)
        number, doubtful = float(text.replace(",", ".")), _MAYBE_THOUSANDS.fullmatch(text)
        if "," in text and doubtful:
            whole, fraction = text.replace(",", ""), text.replace(",", ".")
            raise AmbiguousNumber(f"{text} can be read in two ways. Write {whole} or {fraction}.")
        if "," in text:
            self._decimal_comma = text[:20]
        elif doubtful:
            self._doubtful_point = text
        if self._decimal_comma and self._doubtful_point:
            raise AmbiguousNumber(
                f"beside {self._decimal_comma}, {self._doubtful_point} can be read in two ways. "
                "Use one decimal mark, and none between thousands."
            )
        return number
