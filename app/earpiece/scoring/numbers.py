"""Gives a number one form, however it is written: in digits, in words or as a fraction."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from text_to_num import text2num  # type: ignore[import-untyped]

_DECIMAL_COMMA = "cs da de el es fi fr hu id it nl no pl pt ro ru sv tr uk vi"
_GROUPED = r"[1-9]\d{{0,2}}(?:{0}\d\d)*(?:{0}\d{{3}})+"  # India groups by two
_FORMS = [
    (re.compile(rf"[-+]?(?:{whole})(?:\{point}\d+)?"), point)
    for whole, point in (
        (_GROUPED.format("[, ']"), "."),
        (r"0|[1-9]\d*|", "."),
        (r"0|[1-9]\d*", ","),
        (_GROUPED.format("[. ']"), ","),
    )
]
_FRACTION = re.compile(r"-?\d{1,18}/[1-9]\d{0,18}")
_DECIMAL = re.compile(r"-?(?:0|[1-9]\d{0,18})(?:\.\d{1,18})?")


def from_digits(written: str, language: str | None) -> str:
    """A code such as 007, a date, a time or a range stays as it is written."""
    text = "".join(str(unicodedata.decimal(sign, sign)) for sign in written)
    for form, point in reversed(_FORMS) if language in _DECIMAL_COMMA.split() else _FORMS:
        if form.fullmatch(text):
            digits = re.sub(rf"[^-\d{point}]", "", text).replace(",", ".")
            plain = f"{Decimal(digits):f}"
            return plain.rstrip("0").rstrip(".") if "." in plain else plain
    return text


def is_same_number(one: str, other: str) -> bool:
    """1/2 is 0.5. Two fractions must be written alike, since the metre 3/4 is not 6/8."""
    for fraction, decimal in ((one, other), (other, one)):
        if _FRACTION.fullmatch(fraction) and _DECIMAL.fullmatch(decimal):
            return Fraction(fraction) == Fraction(decimal)
    return one == other


_TEXT2NUM_LANGUAGES = ("en", "de", "fr", "es", "pt", "it", "nl")
# The languages that text2num lacks. Each row counts up from 0 to 20, by tens to 100, and then has
# 1,000 and 10,000. A dash stands for a number that is made of others, and a row may end early.
_COUNTED = (*range(20), *range(20, 101, 10), 1000, 10_000)
_ROWS = """
    零/〇 一 二/两/兩 三 四 五 六 七 八 九 十 - - - - - - - - - - - - - - - - - 百 千 万/萬;
    - 하나 둘 셋 넷 다섯 여섯 일곱 여덟 아홉 열;
    ноль один/одна/одно два/две/двое три/трое четыре/четверо пять шесть семь восемь девять десять
    одиннадцать двенадцать тринадцать четырнадцать пятнадцать шестнадцать семнадцать восемнадцать
    девятнадцать двадцать тридцать сорок пятьдесят шестьдесят семьдесят восемьдесят девяносто сто
    тысяча/тысячи/тысяч;
    शून्य एक दो तीन चार पाँच/पांच छह सात आठ नौ दस;
    صفر واحد اثنان/اثنين ثلاثة أربعة خمسة ستة سبعة ثمانية تسعة عشرة/عشر;
    - một hai ba bốn năm/lăm sáu bảy tám chín mười/mươi;
    - jeden/jedna dwa/dwie trzy cztery pięć sześć siedem osiem dziewięć dziesięć jedenaście
    dwanaście trzynaście czternaście piętnaście szesnaście siedemnaście osiemnaście dziewiętnaście
    dwadzieścia trzydzieści czterdzieści pięćdziesiąt sześćdziesiąt siedemdziesiąt osiemdziesiąt
    dziewięćdziesiąt sto tysiąc/tysiące/tysięcy;
    sıfır bir iki üç dört beş altı yedi sekiz dokuz on - - - - - - - - - yirmi otuz kırk elli altmış
    yetmiş seksen doksan yüz bin;
    nol satu dua tiga empat lima enam tujuh delapan sembilan sepuluh/puluh sebelas duabelas
    tigabelas empatbelas limabelas enambelas tujuhbelas delapanbelas sembilanbelas - - - - - - - -
    seratus/ratus seribu/ribu;
    noll ett två tre fyra fem sex sju åtta nio tio elva tolv tretton fjorton femton sexton sjutton
    arton nitton tjugo trettio fyrtio femtio sextio sjuttio åttio nittio hundra tusen
"""
_NAMES = [
    {name: n for n, names in zip(_COUNTED, row.split(), strict=False) for name in names.split("/")}
    for row in _ROWS.split(";")
]
_NO_NUMBERS = ("o", "ones", "hundreds", "thousands", "millions", "second")
_MOST_WORDS = 16


def from_words(words: Sequence[str], at: int, in_any_language: bool) -> tuple[int, int] | None:
    """The longest number that is spelled out from `at` on, and how many words it takes."""
    found, length = None, 0
    for end in range(at + 1, min(at + _MOST_WORDS, len(words)) + 1):
        if (value := _value(tuple(words[at:end]), in_any_language)) is not None:
            found, length = value, end - at
        elif end - at > length + 1:  # one word may join two parts: "a hundred and five"
            break
    return None if found is None else (found, length)


@lru_cache(maxsize=4096)
def _value(words: tuple[str, ...], in_any_language: bool) -> int | None:
    if not all(word[0].isalpha() and word not in _NO_NUMBERS for word in words):
        return None
    if words[0] == "zero" and len(words) > 1:  # a code, read digit by digit
        return None
    for language in _TEXT2NUM_LANGUAGES if in_any_language else ("en",):
        with suppress(ValueError):
            return int(text2num(" ".join(words), language))
    for names in _NAMES if in_any_language else ():
        if (whole := names.get("".join(words))) is not None:
            return whole
        if all(word in names for word in words):
            return _composed([names[word] for word in words])
    return None


def _composed(values: list[int]) -> int | None:
    """A power of ten multiplies the smaller numbers before it: 2, 100, 3, 10, 5 is 235."""
    parts: list[int] = []
    for value in filter(None, values):
        if value in (10, 100, 1000, 10_000):
            times = sum(part for part in parts if part < value) or 1
            parts = [*(part for part in parts if part >= value), times * value]
        elif parts and parts[-1] % 10 ** len(str(value)):  # 3, 4 is two numbers
            return None
        else:
            parts.append(value)
    return sum(parts)
