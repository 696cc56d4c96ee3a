"""Single cells as spreadsheets and data frames write them: numbers, blanks and totals."""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA = re.compile(r"[-+\u2212]?(?:\d+|\d{1,3}(?:[. \xa0\u202f]\d{3})+),\d+")

# What spreadsheets and data frames put in a table that is not data: totals, units and gaps.
_TOTALS = (
    r"(?:grand |sub-? ?|overall |macro[ -]|micro[ -]|weighted )?(?:totals?|averages?|avg|mean)"
    r"|(?:all|overall)(?: (?:tasks|samples|items|clips|files|models|score|accuracy|results?))?"
    r"|alle|insgesamt|tous|toutes|todos|todas|tutti|все|全部|全体|总体|總體|전체"
    r"|sum|median|std ?dev|stdev|std|standard deviation"
    r"|gesamt(?:ergebnis|summe)?|(?:zwischen)?summe|ergebnis|mittelwert|durchschnitt"
    r"|total g[eé]n[eé]ral|sous-total|somme|moyenne|suma|soma|somma|promedio|m[eé]dia"
    r"|total geral|totale(?: complessivo)?|(?:eind)?totaal|gemiddelde|summa|totalt|i alt|yhteensä"
    r"|razem|średnia|celkem|průměr|összesen|(?:genel )?toplam|ortalama|jumlah|rata-rata|tổng"
    r"|(?:общий )?итого?|всего|сумма|среднее|المجموع|الإجمالي|कुल|औसत"
    r"|[合总總小][计計]|平均值?|합계|총계|평균"
)
_TOTAL = re.compile(rf"\W*(?:{_TOTALS})(?: ?\(.*\))?\W*|[σ∑]")
# Excel's Subtotal command and pivot tables name the group first, and always use a capital.
_SUBTOTAL = re.compile(r"\S.* (?:Total|Average|Ergebnis|Mittelwert)")
_UNIT = re.compile(
    r"[(\[]?(?:in )?(?:m?s|m?secs?|(?:milli)?seconds?|sek(?:unden)?|min(?:ute)?s?|h|hours"
    r"|(?:hh?:)?mm?:ss(?:\.\w+)?|k?hz|db|%|percent|words|samples|tokens|points|usd|[$€]"
    r"|0 ?[-–] ?10*|-+|–|—)[)\]]?"
)
_SPREADSHEET_ERRORS = ("#N/A", "#NV", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!")
_NAN = frozenset(("nan", "NaN", "<NA>", "NaT", r"\N", *_SPREADSHEET_ERRORS))
_NONE = frozenset(("None", "null", "NULL", "NA", "N/A", "n/a"))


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


def is_total(label: Any) -> bool:
    """Whether a cell that names a row says that it sums up other rows: "Total", "Mittelwert:"."""
    if not isinstance(label, str) or len(label) > 300:
        return False
    plain = " ".join(unicodedata.normalize("NFKC", label).split())
    return bool(_TOTAL.fullmatch(plain.lower()) or _SUBTOTAL.fullmatch(plain))


def are_units(cells: Iterable[Any]) -> bool:
    """Whether a row holds only units, as the one under a header may: "s", "(ms)", "%"."""
    texts = [str(cell).strip().lower() for cell in cells]
    return bool(texts) and all(map(_UNIT.fullmatch, texts))


def is_nan(cell: Any) -> bool:
    """Whether a cell is NaN, or a spelling of no value that nobody would say or answer."""
    return cell in _NAN if isinstance(cell, str) else cell != cell


def is_missing(cell: Any) -> bool:
    """As `is_nan`, and also null and the words that Python, R and SQL write for it.

    Where the cell may be speech or an answer, "None" and "NA" can be real: the caller decides.
    """
    return cell is None or is_nan(cell) or (isinstance(cell, str) and cell in _NONE)
