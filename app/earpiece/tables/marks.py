"""What spreadsheets and data frames put in a table that is not data: totals, units and gaps."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

_TOTALS = (
    r"(?:grand |sub-? ?|overall |macro[ -]|micro[ -]|weighted )?(?:totals?|averages?|avg|mean)"
    r"|sum|overall|median|std ?dev|stdev|std|standard deviation"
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
