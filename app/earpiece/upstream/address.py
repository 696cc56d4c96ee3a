"""Works out, once at the start, where each upstream is and which key it gets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, unquote, urlsplit

from earpiece.errors import TimedOut, UsageError, did_you_mean
from earpiece.providers.catalog import guess_provider, load_providers
from earpiece.providers.model import Provider
from earpiece.providers.urls import proxy_for
from earpiece.settings import Settings, UpstreamSettings
from earpiece.settings.load import require_variable, variable
from earpiece.wire.secrets import SECRET_NAME, spellings

SIDECAR_URL = "http://127.0.0.1:8000/v1"

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass
class Address:
    """Where an upstream is, and the key and headers that it gets."""

    name: str
    settings: UpstreamSettings
    provider: Provider
    bases: list[str]
    key: str | None
    forwards_key: bool  # the client's key is sent, since there is none of its own
    proxy: str | None
    max_reply_bytes: int

    def __post_init__(self) -> None:
        self._headers = {name.lower(): value for name, value in self.settings.headers.items()}
        if self.key:
            self._headers = self.provider.auth_headers(self.key) | self._headers
        named = [text for name, text in self._query_values() if SECRET_NAME.search(name)]
        self._spellings = spellings([*self.secrets, *named])

    def headers_for(self, client_key: str | None) -> dict[str, str]:
        if self.forwards_key and client_key:
            return self.provider.auth_headers(client_key) | self._headers
        return self._headers

    def keys_sent_for(self, client_key: str | None) -> tuple[bytes, ...]:
        """The keys that a call carries, in each way that its reply could spell them."""
        if self.forwards_key and client_key:
            return _with_key(self._spellings, client_key)
        return self._spellings

    def timed_out(self) -> TimedOut:
        return TimedOut(f"Upstream '{self.name}' was silent for too long. Raise timeout_seconds.")

    @property
    def secrets(self) -> list[str]:
        """The key, and the added headers that look like one."""
        headers = self.settings.headers.items()
        added = [value.rpartition(" ")[2] for name, value in headers if SECRET_NAME.search(name)]
        return [self.key, *added] if self.key else added

    @property
    def private_texts(self) -> list[str]:
        """What an error must not quote: the secrets, and any value in a URL's query."""
        values = [text for name, text in self._query_values() if "version" not in name.lower()]
        texts = [*self.secrets, *values]
        return [*texts, *(quote(text, safe="") for text in texts)]

    def _query_values(self) -> list[tuple[str, str]]:
        """Each name in the URLs' queries with its value, both as it is written and unquoted."""
        pairs = [p.partition("=") for base in self.bases for p in urlsplit(base).query.split("&")]
        return [(name, text) for name, _, value in pairs for text in (value, unquote(value))]


@lru_cache(maxsize=256)
def _with_key(others: tuple[bytes, ...], key: str) -> tuple[bytes, ...]:
    return tuple(sorted((*others, *spellings([key])), key=len, reverse=True))


def resolve_addresses(settings: Settings) -> tuple[dict[str, Address], str | None]:
    """Every upstream by name, and the name of the default one if there is one."""
    upstreams, default = _with_flags(settings)
    for name, one in upstreams.items():
        if one.max_concurrency and one.max_concurrency < settings.workers:
            raise UsageError(
                f"upstreams.{name}.max_concurrency is {one.max_concurrency}, but each of the "
                f"{settings.workers} workers needs one call. Raise it, or lower workers."
            )
    providers = load_providers(settings.providers)
    may_forward, limit = not settings.api_keys, int(settings.max_reply_mb * 2**20)
    return {
        name: _resolve(
            name, one, providers, may_forward and (len(upstreams) == 1 or one.forward_auth), limit
        )
        for name, one in upstreams.items()
    }, default


def _with_flags(settings: Settings) -> tuple[dict[str, UpstreamSettings], str | None]:
    """Lays `upstream` and `provider`, which come mostly from flags, over the default upstream."""
    upstreams = dict(settings.upstreams) or {"default": UpstreamSettings()}
    default = settings.default_upstream or (next(iter(upstreams)) if len(upstreams) == 1 else None)
    changes: dict[str, object] = {"provider": settings.provider} if settings.provider else {}
    if settings.upstream:
        changes |= {"base_url": settings.upstream, "base_url_env": None, "base_urls": []}
    if changes:
        default = default or "default"
        upstreams[default] = upstreams.get(default, UpstreamSettings()).model_copy(update=changes)
    for name, one in upstreams.items() if len(upstreams) > 1 else ():
        if not (one.provider or one.base_url or one.base_url_env or one.base_urls):
            raise UsageError(f"upstreams.{name}: say where it is, with provider or base_url.")
    return upstreams, default


def _resolve(
    name: str,
    settings: UpstreamSettings,
    providers: Mapping[str, Provider],
    may_forward: bool,
    max_reply_bytes: int,
) -> Address:
    place = f"upstreams.{name}"
    named = settings.provider or ""
    stated = providers.get(named) or providers.get(named.lower())
    if named and not stated:
        hint = did_you_mean(named, providers)
        raise UsageError(f"{place}.provider: no provider is called '{named}'.{hint}")
    urls = [_checked_url(url, place) for url in _urls(settings, stated, place)]
    provider = stated or guess_provider(providers, urls[0])
    key = _key(settings, provider, urls, place)
    for header, value in {**settings.headers, "api_key": key or ""}.items():
        if not (_HEADER_NAME.fullmatch(header) and value.isprintable()):
            raise UsageError(f"{place}: '{header}' holds a character that no header may have.")
    bases = [provider.api_base(url) for url in urls]
    proxy = proxy_for(urls[0])
    return Address(
        name, settings, provider, bases, key, may_forward and not key, proxy, max_reply_bytes
    )


def _urls(settings: UpstreamSettings, stated: Provider | None, place: str) -> list[str]:
    if settings.base_url_env:
        return [require_variable(settings.base_url_env, f"{place}.base_url_env")]
    if settings.base_urls:
        return settings.base_urls
    url = settings.base_url or (stated.base_url if stated else SIDECAR_URL)
    if not url:
        raise UsageError(f"{place}: provider '{settings.provider}' needs a base_url (--upstream).")
    return [url]


def _checked_url(url: str, place: str) -> str:
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UsageError(
            f"{place}: the URL must look like {SIDECAR_URL}, with http:// or https://."
        )
    if "@" in parts.netloc:
        raise UsageError(f"{place}: put the password in api_key or headers, not in the URL.")
    return url.strip()


def _key(settings: UpstreamSettings, provider: Provider, urls: list[str], place: str) -> str | None:
    if settings.api_key:
        return settings.api_key.get_secret_value().strip()
    if settings.api_key_env:
        return require_variable(settings.api_key_env, f"{place}.api_key_env")
    if all(map(provider.owns, urls)):
        return next(filter(None, map(variable, provider.key_variables)), None)
    return None
