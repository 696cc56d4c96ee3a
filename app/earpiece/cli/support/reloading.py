"""Reads the settings of `earpiece serve`: at its start, and again at each SIGHUP."""

import logging
import signal
from collections.abc import Callable

from pydantic import SecretStr

from earpiece.errors import UsageError
from earpiece.providers.urls import is_loopback
from earpiece.server import Gateway
from earpiece.settings import ApiKey, AudioPolicy, Settings, UpstreamSettings
from earpiece.settings.load import require_variable
from earpiece.upstream.address import Address, resolve_addresses

log = logging.getLogger(__name__)

_UPSTREAMS = ("upstream", "provider", "upstreams")
_RELOADED = (
    *_UPSTREAMS,
    *("default_upstream", "providers", "models", "api_keys", "allow_anonymous"),
    *AudioPolicy.model_fields,
)


class Reloader:
    """Holds the settings in force, and the gateway that tries new ones before any worker does."""

    def __init__(self, load: Callable[[], Settings]) -> None:
        self._load, self._is_due = load, False
        signal.signal(signal.SIGHUP, self._note_signal)
        self._written = load()
        self.settings = _resolved(self._written)
        self.gateway = Gateway(self.settings, self)

    def is_due(self) -> bool:
        return self._is_due

    def take(self) -> Settings | None:
        self._is_due = False
        try:
            loaded = self._load()
            written = self._written.model_copy(update={n: getattr(loaded, n) for n in _RELOADED})
            _check_not_emptied(self._written, written)
            settings = _resolved(written)
            self.gateway.check(settings)
        except Exception as error:
            message = "The settings were not reloaded, and the old ones stay in force. %s"
            log.error(message, error, exc_info=not isinstance(error, UsageError))
            return None
        if left := [name for name, value in loaded if value != getattr(written, name)]:
            log.warning("These settings need a restart, and are unchanged: %s.", ", ".join(left))
        self._written, self.settings = written, settings
        return settings

    def confirm(self) -> None:
        self.announce_upstreams()
        log.info("Reloaded the settings.")

    def announce_upstreams(self) -> None:
        for one in resolve_addresses(self.settings)[0].values():
            how = "as stated" if one.settings.provider else "guessed from its URL"
            urls = ", ".join(base.partition("?")[0] for base in one.bases)
            log.info("Upstream '%s' at %s is %s (%s).", one.name, urls, one.provider.name, how)

    def _note_signal(self, *_: object) -> None:
        self._is_due = True


def _check_not_emptied(old: Settings, new: Settings) -> None:
    """A file that is empty or half written is valid, but must not open the gateway to all."""
    if old.api_keys and not (new.api_keys or new.allow_anonymous):
        raise UsageError(
            "The new ones have no api_keys, so anyone could use the gateway. Keep a key, or set "
            "allow_anonymous: true."
        )
    had_one, has_one = (any(getattr(one, name) for name in _UPSTREAMS) for one in (old, new))
    if had_one and not has_one:
        raise UsageError("The new ones name no upstream. Set upstream or upstreams.")


def _resolved(settings: Settings) -> Settings:
    """With each variable's value in place of its name, so that a worker that starts later is like
    the others, whatever has become of `.env`."""
    addresses, default = resolve_addresses(settings)
    keyed = [name for name, address in addresses.items() if address.secrets]
    if keyed and not (is_loopback(settings.host) or settings.api_keys or settings.allow_anonymous):
        raise UsageError(
            f"Anyone who can reach {settings.host} could spend the key of upstream '{keyed[0]}'. "
            "Set api_keys, listen on 127.0.0.1, or pass --allow-anonymous."
        )
    values = {
        "upstream": None,
        "provider": None,
        "upstreams": {name: _resolved_upstream(one) for name, one in addresses.items()},
        "default_upstream": default,
        "api_keys": [_resolved_key(key, index) for index, key in enumerate(settings.api_keys)],
    }
    return settings.model_copy(update=values)


def _resolved_upstream(address: Address) -> UpstreamSettings:
    values: dict[str, object] = {"api_key_env": None, "base_url_env": None}
    if address.key:
        values["api_key"] = SecretStr(address.key)
    if name := address.settings.base_url_env:
        values["base_url"] = require_variable(name, f"upstreams.{address.name}.base_url_env")
    return address.settings.model_copy(update=values)


def _resolved_key(key: ApiKey, index: int) -> ApiKey:
    if not key.key_env:
        return key
    text = require_variable(key.key_env, f"api_keys.{index}.key_env")
    return key.model_copy(update={"key": SecretStr(text), "key_env": None})
