"""Reads single cells as spreadsheets, pandas and `datasets` write them."""

import ast
import json
import re
import warnings
from contextlib import suppress
from decimal import Decimal
from typing import Any

from earpiece.errors import UsageError
from earpiece.tables.cells import Numerals

_CLOCK = re.compile(r"(?:(\d{1,3}):)?(\d{1,3}):([0-5]\d(?:[.,]\d+)?)")
_CHANNEL = re.compile(r"(?:ch(?:annel)?[ _-]?)?(?:(\d{1,3})(?:[.,]0)?|([a-h]))")
_EXPONENT = re.compile(r"-?\d(?:[.,]\d+)?E[-+]\d\d")
_SIDES = {"l": 0, "left": 0, "r": 1, "right": 1}
_ALL_CHANNELS = ("mix", "mixed", "average", "all", "both", "mono", "stereo")
_TRUTHS = {
    **dict.fromkeys(("WAHR", "VRAI", "VERDADERO", "VERDADEIRO", "VERO", "WAAR", "PRAWDA"), "true"),
    **dict.fromkeys(("FALSCH", "FAUX", "FALSO", "ONWAAR", "FAŁSZ", "ЛОЖЬ"), "false"),
    "ИСТИНА": "true",
}
_OPENING = re.compile(r"[\[{]|\(\s*['\"]|(?:np\.)?array\(\[")
_TOKEN = re.compile(
    r"""\s*(?:(?P<dtype>,\s*dtype=[^)]*)"""
    r"""|(?P<call>(?:np\.\w+|array|list)\()"""
    r"""|(?P<value>[bu]?(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|[-+]?\d[\d.]*(?:e[-+]?\d+)?"""
    r"""|(?:np\.)?(?:True|False)_?|None|nan)"""
    r"""|(?P<open>[\[{(])|(?P<close>[\]})])|(?P<mark>[,:]))"""
)
_CONSTANTS = {"nan": "None", "np.True_": "True", "np.False_": "False"}


def parse_cell(value: Any) -> Any:
    """Parses a list or an object that is text: JSON, or as Python or NumPy print it.

    Returns any other value unchanged.
    """
    if not (isinstance(value, str) and _OPENING.match(value)):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):
            parsed = ast.literal_eval(_as_python(value.rstrip()))
        if isinstance(parsed, list | tuple | dict):
            # Tuples become lists, and the bytes of an audio cell are dropped for its path.
            return json.loads(json.dumps(parsed, default=lambda _: None))
    return value


def _as_python(text: str) -> str:
    """Drops NumPy's wrappers, and adds the commas that it leaves out: ['a' 'b']."""
    pieces, position, after_value = [], 0, False
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            raise ValueError(text[position])
        kind, position = token.lastgroup or "", token.end()
        if kind == "dtype":
            continue
        if after_value and kind in ("call", "value", "open"):
            pieces.append(",")
        pieces.append("(" if kind == "call" else _CONSTANTS.get(token[kind], token[kind]))
        after_value = kind in ("value", "close")
    return "".join(pieces)


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if type(value) is int or (isinstance(value, float) and value.is_integer()):  # 12.0 is 12
        return str(int(value))
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def without_exponent(text: str) -> str:
    """Excel saves a large number as 1.5E+06. Returns any other text unchanged."""
    if not _EXPONENT.fullmatch(text):
        return text
    return f"{Decimal(text.replace(',', '.')).normalize():f}"


def english_truth(text: str) -> str:
    """Excel saves TRUE and FALSE in its own language. Returns any other text unchanged."""
    return _TRUTHS.get(text, text)


def seconds(name: str, value: Any, numerals: Numerals) -> float | None:
    """Reads seconds, or a time such as 1:02:03.5."""
    if value is None or value == "":
        return None
    if isinstance(value, str) and (clock := _CLOCK.fullmatch(value.strip())):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    number = None if str(value).strip().isalpha() else numerals.read(value)
    if number is None or not 0 <= number < 1e9:
        raise UsageError(f"'{name}' is '{str(value)[:40]}'. Give seconds, such as 12.5.")
    return number


def channel_number(name: str, value: Any) -> int | None:
    """Reads a number from 0, a letter from A, or a side. Returns None for all channels."""
    if isinstance(listed := parse_cell(value), list) and len(listed) == 1:
        value = listed[0]
    text = cell_text(value).lower()
    if not text or text in _ALL_CHANNELS:
        return None
    if text in _SIDES:
        return _SIDES[text]
    if not (found := _CHANNEL.fullmatch(text)):
        raise UsageError(
            f"'{name}' is '{cell_text(value)[:40]}'. Give one channel: its number from 0, its "
            "letter, or left or right."
        )
    return int(found[1]) if found[1] else ord(found[2]) - ord("a")
