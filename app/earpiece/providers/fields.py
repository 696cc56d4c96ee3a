"""What each request field does, and which of its values are neutral: see `fields.yaml`."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml

FOLDER = Path(__file__).parent

# The loader in C is ten times as fast, which shows in the gateway's start-up time.
_Loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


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


@cache
def kinds(route: str) -> Mapping[str, Kind]:
    """A field that the route does not define is treated as it would be in chat."""
    return {
        name: Kind(effect, tuple(neutral), origin == "vllm")
        for source in ("chat", route)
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


def read_yaml(path: Path) -> Any:
    return yaml.load(path.read_bytes(), _Loader)
