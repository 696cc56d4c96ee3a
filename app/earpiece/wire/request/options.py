"""A request's own options, from its URL, its headers and its `earpiece` field."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any

import msgspec

from earpiece.errors import BadRequest, did_you_mean
from earpiece.records import DEFAULT_RUN
from earpiece.settings import MIN_CHUNK_SECONDS, Cut, LongAudio


@dataclass(slots=True)
class Options:
    run: str = DEFAULT_RUN
    repeat: int | None = None
    task: str | None = None
    task_type: str | None = None
    reference: str | None = None
    long_audio: LongAudio | None = None
    chunk_seconds: float | None = None
    cut: Cut | None = None
    strict: bool | None = None


def header_name(option: str) -> str:
    return f"x-earpiece-{option.replace('_', '-')}"


_NAMES = [option.name for option in fields(Options)]
_HEADERS = {header_name(name): name for name in _NAMES if name != "reference"}
_LABELS = ("run", "task", "task_type")
_KINDS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(_LABELS, (Annotated[str, msgspec.Meta(min_length=1)], "text, and not empty")),
    "repeat": (Annotated[int, msgspec.Meta(ge=0, lt=2**31)], "a whole number, from 0"),
    "reference": (str, "text"),
    "long_audio": (LongAudio, "join, parts, whole or refuse"),
    "chunk_seconds": (
        Annotated[float, msgspec.Meta(ge=MIN_CHUNK_SECONDS, le=1e9)],
        f"a number of seconds, at least {MIN_CHUNK_SECONDS:g}",
    ),
    "cut": (Cut, "pause or fixed"),
    "strict": (bool, "true or false"),
}


def option_schemas() -> dict[str, Any]:
    return {name: msgspec.json.schema(kind) for name, (kind, _) in _KINDS.items()}


def from_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {_HEADERS[name]: value for name, value in headers.items() if name in _HEADERS and value}


def apply_options(options: Options, given: Any, max_label_length: int) -> None:
    """Sets every good option before it refuses a bad one, so the refusal lands in its run."""
    if not isinstance(given, dict):
        raise BadRequest("'earpiece' must be an object of options.", param="earpiece")
    faults = []
    for name, value in given.items():
        try:
            if value is not None:
                setattr(options, name, _checked(name, value, max_label_length))
        except BadRequest as fault:
            faults.append(fault)
    if faults:
        raise faults[0]


def _checked(name: str, value: Any, max_label_length: int) -> Any:
    place = f"earpiece.{name[:64]}"
    if name not in _KINDS:
        raise BadRequest(f"Unknown option {place}.{did_you_mean(name[:64], _NAMES)}", param=place)
    kind, wanted = _KINDS[name]
    if name in _LABELS and type(value) is int:
        value = str(value)
    try:
        value = msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        raise BadRequest(f"The option '{name}' must be {wanted}.", param=place) from None
    return check_label(value, place, max_label_length) if name in _LABELS else value


def check_label(label: str, place: str, max_length: int) -> str:
    if len(label) > max_length:
        raise BadRequest(
            f"{place} is longer than {max_length} characters. "
            "Shorten it, or raise max_label_length.",
            param=place,
        )
    return label
