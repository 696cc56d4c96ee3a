"""How figures, counts and warnings are written in sentences and tables."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from earpiece.store.gaps.causes import Gap


def number(value: float) -> str:
    """About four digits. Only very small values get an exponent."""
    if isinstance(value, int) or abs(value) >= 1000:
        return f"{value:,.0f}"
    if 1e-12 < abs(value) < 0.001:
        return f"{value:.1e}"
    return f"{value:z.{4 if abs(value) < 1 else 3 if abs(value) < 10 else 1}f}"


def partial_view(gap: Gap) -> str:
    """The warning for one of the store's reasons why records may be missing."""
    return f"partial view: {gap}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def have(count: int, noun: str, model: str | None = None) -> str:
    """The start of a sentence, such as "3 samples of qwen have"."""
    owner = "" if model is None else f" of {model}"
    return f"{counted(count, noun)}{owner} {'has' if count == 1 else 'have'}"


class RunWarning(NamedTuple):
    """A warning's code, its sentence, and the query of /samples that lists what it is about."""

    code: str
    text: str
    samples: Mapping[str, str | list[str]] = {}


def about_gaps(gaps: Iterable[Gap]) -> list[RunWarning]:
    return [RunWarning("partial", partial_view(gap)) for gap in dict.fromkeys(gaps)]


def listed(warnings: list[RunWarning]) -> dict[str, list[str]]:
    """The keys of a reply that hold its warnings."""
    return {"warnings": [w.text for w in warnings], "warning_codes": [w.code for w in warnings]}
