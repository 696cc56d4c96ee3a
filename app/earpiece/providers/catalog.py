"""The known providers: those in `data/`, and those that the user adds or adjusts."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import ValidationError

from earpiece.errors import UsageError, did_you_mean
from earpiece.providers import urls
from earpiece.providers.fields import FOLDER, read_yaml
from earpiece.providers.model import Provider
from earpiece.providers.schema import Entry
from earpiece.settings.load import describe_invalid

LOCAL_DEFAULT, DEFAULT = "vllm", "openai-compatible"

# What `extends` hands down. Addresses and key variables are not among them: a provider that
# merely speaks like OpenAI must not be sent OPENAI_API_KEY.
_INHERITED = {"self_hosted", "key_header", "realtime", "routes"}


def load_providers(user: Mapping[str, Mapping[str, Any]]) -> dict[str, Provider]:
    """`user` is the `providers` setting. An entry with a built-in name adjusts that provider."""
    entries = {name: [entry] for name, entry in _built_in().items()}
    for name, data in user.items():
        entry = _validate(name, data)
        if name in entries and entry.extends:
            raise _fault(name, f"'{name}' is built in. Leave out extends, or choose another name.")
        if name not in entries and not entry.extends and not entry.routes.model_fields_set:
            raise UsageError(
                f"Bad settings:\n  providers.{name}: no provider has this name."
                f"{did_you_mean(name, entries)} To add one, give it `extends: {DEFAULT}`."
            )
        entries.setdefault(name, []).append(entry)
    return {name: Provider(name, _lineage(entries, name)) for name in entries}


def guess_provider(providers: Mapping[str, Provider], url: str) -> Provider:
    """The provider for an upstream that states none."""
    for provider in providers.values():
        if provider.serves(url):
            return provider
    return providers[LOCAL_DEFAULT if urls.is_local(urls.host_of(url)) else DEFAULT]


@cache
def _built_in() -> dict[str, Entry]:
    paths = sorted((FOLDER / "data").glob("*.yaml"))
    return {path.stem: _validate(path.stem, read_yaml(path)) for path in paths}


def _validate(name: str, data: Mapping[str, Any]) -> Entry:
    try:
        return Entry.model_validate(dict(data))
    except ValidationError as error:
        faults = describe_invalid(error, Entry, f"providers.{name}.")
        raise UsageError(f"Bad settings:\n{faults}") from None


def _lineage(
    entries: dict[str, list[Entry]], name: str, heirs: tuple[str, ...] = ()
) -> list[Entry]:
    parent, path = entries[name][0].extends, (*heirs, name)
    if parent is None:
        return entries[name]
    if parent not in entries:
        raise _fault(name, f"no provider is called '{parent}'.{did_you_mean(parent, entries)}")
    if parent in path:
        raise _fault(name, f"it goes in a circle: {' > '.join((*path, parent))}.")
    return [*map(_inherited, _lineage(entries, parent, path)), *entries[name]]


def _inherited(entry: Entry) -> Entry:
    return Entry.model_construct(
        **{key: getattr(entry, key) for key in _INHERITED & entry.model_fields_set}
    )


def _fault(name: str, text: str) -> UsageError:
    return UsageError(f"Bad settings:\n  providers.{name}.extends: {text}")
