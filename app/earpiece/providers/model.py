"""A provider: where it lives, how it takes a key, and which rules hold for a call to it."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from earpiece.providers import urls
from earpiece.providers.rules import Rules, fold
from earpiece.providers.schema import Entry, RouteEntry, RuleSet
from earpiece.routes import ROUTES

_JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+")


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
