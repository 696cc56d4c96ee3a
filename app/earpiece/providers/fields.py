"""What each request field does, and which of its values are neutral: see `fields.yaml`."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, Literal, NamedTuple

import msgspec

from earpiece.providers.files import FOLDER, read_yaml
from earpiece.routes.chat import CHAT


class Kind(NamedTuple):
    effect: Literal["meaning", "other", "none"] = "other"
    neutral: tuple[Any, ...] = ()
    vllm_only: bool = False

    def is_neutral(self, value: Any) -> bool:
        return value is None or any(same(value, neutral) for neutral in self.neutral)


UNKNOWN = Kind()


def same(one: Any, other: Any) -> bool:
    """Equality as JSON sees it: 1 is 1.0, but it is not `true`."""
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def from_json_text(value: Any) -> Any:
    """Parses a string that holds JSON, and returns any other value unchanged."""
    if isinstance(value, str):
        with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
            return msgspec.json.decode(value)
    return value


def from_form(value: Any) -> Any:
    """Parses a form's string: "0.5" is a number, and "False" a boolean."""
    if isinstance(value, str) and len(value) <= 32:
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(value.lower(), type=bool | float) if value else None
    return value


@cache
def kinds(route: str) -> Mapping[str, Kind]:
    """A field that the route does not define is treated as it would be in chat."""
    return {
        name: Kind(effect, tuple(neutral), origin == "vllm")
        for source in (CHAT.name, route)
        for origin, groups in _table()["routes"].get(source, {}).items()
        for effect, fields in groups.items()
        for name, neutral in fields.items()
    }


@cache
def openai_fields(route: str) -> frozenset[str]:
    groups = _table()["routes"].get(route, {}).get("openai", {})
    return frozenset(name for fields in groups.values() for name in fields)


@cache
def openai_message_keys() -> Mapping[str, frozenset[str]]:
    return {role: frozenset(keys) for role, keys in _table()["message_keys"].items()}


@cache
def _table() -> Any:
    return read_yaml(FOLDER / "fields.yaml")
