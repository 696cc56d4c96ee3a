"""The rules for one provider, host, route and model, folded from the layers of its entries."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from earpiece.providers.fields import openai_fields, openai_message_keys
from earpiece.providers.schema import AudioEntry, Constraints, RuleSet, Shape, ValueRule
from earpiece.routes import Route

# A layer adds to these. Any other key that it sets replaces the value from the layers before it.
_MERGED = {"fields", "allow", "deny", "renames", "values", "message_keys", "audio"}
_REPLACED = RuleSet.model_fields.keys() - _MERGED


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


@dataclass(frozen=True)
class Rules:
    """What a provider takes on one route, for one model."""

    provider: str
    route: Route
    fields: frozenset[str]
    takes_all: bool = False  # any field goes, unless it is denied
    denied: frozenset[str] = frozenset()
    ignores: frozenset[str] = frozenset()
    renames: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, ValueRule] = field(default_factory=dict)
    message_keys: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by role
    extra_body_keys: frozenset[str] = frozenset()
    constraints: Constraints = "response_format"
    nulls: bool = True
    audio: AudioRules | None = None
    stream_only: bool = False
    upload: Literal["multipart", "json"] = "multipart"
    json_fields: frozenset[str] = frozenset()
    list_brackets: bool = True
    response_formats: frozenset[str] = frozenset({"json"})
    streamed_formats: frozenset[str] = frozenset({"json", "text", "diarized_json"})
    max_reply_tokens: int | None = None
    drops_untimed_text: bool = True
    known_speakers: int = 0
    float_pcm: bool = False
    running_usage: bool = False
    upload_prompt: str | None = None
    query: Mapping[str, str] | None = None

    def allows(self, field: str) -> bool:
        """Does the provider take this field under this name?"""
        return field not in self.denied if self.takes_all else field in self.fields

    @property
    def stream_usage(self) -> bool:
        """May it be sent `stream_options.include_usage`?"""
        return self.route.has_stream_options and self.allows("stream_options")


def fold(provider: str, route: Route, layers: Iterable[RuleSet]) -> Rules:
    """Starts from OpenAI's fields and no audio. Each layer changes only what it names."""
    rules = Rules(provider, route, openai_fields(route.name), message_keys=openai_message_keys())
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
