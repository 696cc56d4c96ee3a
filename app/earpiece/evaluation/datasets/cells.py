"""Reads single cells: lists written as text, labels, and times."""

import ast
import json
import re
import warnings
from typing import Any

from earpiece.errors import UsageError
from earpiece.tables.numerals import Numerals

_CLOCK = re.compile(r"(?:(\d{1,3}):)?(\d{1,3}):([0-5]\d(?:[.,]\d+)?)")


def parse_cell(value: Any) -> Any:
    """Parses a list or object that a CSV cell holds as JSON. Returns any other value unchanged."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def parse_list(value: Any) -> Any:
    """As `parse_cell`, and also reads a list as pandas writes it: ['a', 'b']."""
    if isinstance(value := parse_cell(value), str) and value.startswith(("['", '["')):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return value
    return value


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float) and value.is_integer():  # pandas writes 12 as 12.0
        return str(int(value))
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)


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
