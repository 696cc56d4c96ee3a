"""A provider: where it lives, how it takes a key, and which rules hold for a call to it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from earpiece.providers import urls
from earpiece.providers.fields import openai_fields, openai_message_keys
from earpiece.providers.schema import (
    AudioEntry,
    Constraints,
    Entry,
    RouteEntry,
    RuleSet,
    Shape,
    ValueRule,
)
from earpiece.routes import ROUTES, Route
from earpiece.routes.base import Dialect

# A layer adds to these. Any other key that it sets replaces the value from the layers before it.
_MERGED = {"fields", "allow", "deny", "renames", "values", "message_keys", "audio"}
_REPLACED = RuleSet.model_fields.keys() - _MERGED
_JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+")


@dataclass(frozen=True)
class AudioRules:
    """The audio that a provider takes on one route."""

    shape: Shape = "input_audio"
    formats: frozenset[str] = frozenset({"wav"})
    chunk_seconds: float | None = None
    max_seconds: float | None = None  # a longer clip is refused, whatever `chunk_seconds` is
    max_bytes: int | None = None  # of one clip, before base64
    max_request_bytes: int | None = None  # of all clips together, before base64
    max_clips: int | None = None
    takes_urls: bool = False
    roles: frozenset[str] | None = None
    keeps_uuid: bool = False
    keeps_cache_breakpoint: bool = False
    sample_rate: int | None = None  # set if the backend needs mono PCM16 at just this rate


@dataclass(frozen=True, kw_only=True)
class Rules(Dialect):
    """What a provider takes on one route, for one model. `schema.RuleSet` explains each key."""

    provider: str
    route: Route
    ignores: frozenset[str] = frozenset()
    renames: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, ValueRule] = field(default_factory=dict)
    message_keys: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by role
    extra_body_keys: frozenset[str] = frozenset()
    constraints: Constraints = "response_format"
    nulls: bool = True
    audio: AudioRules | None = None
    json_fields: frozenset[str] = frozenset()
    drops_untimed_text: bool = True
    known_speakers: int = 0
    float_pcm: bool = False
    upload_prompt: str | None = None
    query: Mapping[str, str] | None = None


def fold(provider: str, route: Route, layers: Iterable[RuleSet]) -> Rules:
    """Starts from OpenAI's fields and no audio. Each layer changes only what it names."""
    fields, keys = openai_fields(route.name), openai_message_keys()
    rules = Rules(provider=provider, route=route, fields=fields, message_keys=keys)
    for layer in layers:
        added_keys = {role: frozenset(keys) for role, keys in layer.message_keys.items()}
        rules = replace(
            _with_fields(rules, layer),
            values={**rules.values, **layer.values},
            message_keys={**rules.message_keys, **added_keys},
            audio=_with_audio(rules.audio, layer.audio),
            **_given(layer, _REPLACED),
        )
    return rules


def _with_fields(rules: Rules, layer: RuleSet) -> Rules:
    if layer.fields is not None:
        named = frozenset(layer.fields)
        fields = named | openai_fields(rules.route.name) if "openai" in named else named
        fields -= {"openai", "all"}
        rules = replace(
            rules, fields=fields, takes_all="all" in named, denied=frozenset(), renames={}
        )
    decided = {*layer.allow, *layer.deny, *layer.renames.values()}
    renames = {old: new for old, new in rules.renames.items() if old not in decided}
    allowed, denied = {*layer.allow, *layer.renames.values()}, {*layer.deny, *layer.renames}
    return replace(
        rules,
        fields=(rules.fields | allowed) - denied,
        denied=(rules.denied - allowed) | denied,
        ignores=rules.ignores - allowed,
        renames={old: new for old, new in (renames | layer.renames).items() if new not in denied},
    )


def _with_audio(audio: AudioRules | None, entry: AudioEntry | None) -> AudioRules | None:
    if entry is None:
        return audio
    if not entry.enabled:
        return None
    return replace(audio or AudioRules(), **_given(entry, AudioRules.__dataclass_fields__))


def _given(section: RuleSet | AudioEntry, names: Iterable[str]) -> dict[str, Any]:
    given = {name: getattr(section, name) for name in names if name in section.model_fields_set}
    return {k: frozenset(v) if isinstance(v, list) else v for k, v in given.items()}


class Provider:
    """A kind of server, such as vLLM or OpenAI, built from entries. Later ones override."""

    def __init__(self, name: str, entries: Sequence[Entry]) -> None:
        given = {key: getattr(e, key) for e in entries for key in e.model_fields_set}
        entry = Entry.model_construct(**given)
        self.name, self.entries = name, tuple(entries)
        self.self_hosted = entry.self_hosted
        self.base_url = entry.base_url
        self.hosts = tuple(entry.hosts) or _host_in(self.base_url)
        self.key_variables = tuple(entry.key_variables)
        self.key_header = entry.key_header
        self.realtime = entry.realtime
        self.poll_url = entry.poll.url if entry.poll else None
        self.poll_header = entry.poll.header.lower() if entry.poll else None
        self.tried, self.sources = entry.tried, tuple(entry.sources)
        base_path = entry.base_path or urlsplit(urls.api_base(self.base_url or "")).path
        self._base_path = base_path.rstrip("/")
        # Clients choose the model's name, so the cache is bounded.
        self.rules = lru_cache(maxsize=512)(self._resolve)

    def serves(self, url: str) -> bool:
        """Is the URL on one of this provider's hosts?"""
        return urls.matches(urls.host_of(url), self.hosts)

    def owns(self, url: str) -> bool:
        """May the provider's usual key be sent to this URL?"""
        if not self.serves(url):
            return False
        parts = urlsplit(url)
        return parts.scheme == "https" and "@" not in parts.netloc

    def api_base(self, url: str) -> str:
        """The URL that `/chat/completions` is appended to. A query stays on it."""
        return urls.api_base(url, self._base_path) if self.serves(url) else urls.api_base(url)

    def auth_headers(self, key: str) -> dict[str, str]:
        # A signed token, such as Microsoft Entra's, is a bearer token wherever it goes.
        if self.key_header and not _JWT.fullmatch(key):
            return {self.key_header.lower(): key}
        return {"authorization": f"Bearer {key}"}

    def _resolve(self, route: str, model: str, url: str) -> Rules | None:
        """None if the provider has no such route."""
        found: list[RouteEntry] = [r for e in self.entries if (r := getattr(e.routes, route))]
        if not found or not found[-1].enabled:
            return None
        return fold(self.name, ROUTES[route], _layers(found, model.lower(), urls.host_of(url)))


def _host_in(base_url: str | None) -> tuple[str, ...]:
    """Returns the URL's host, unless it is loopback, which does not identify a provider."""
    host = urls.host_of(base_url or "")
    return () if not host or urls.is_loopback(host) else (host,)


def _layers(routes: list[RouteEntry], model: str, host: str) -> Iterator[RuleSet]:
    for route in routes:
        yield route
        for case in route.cases:
            on_host = not case.hosts or urls.matches(host, case.hosts)
            if on_host and any(fnmatchcase(model, pattern.lower()) for pattern in case.models):
                yield case
