"""Reads upstream URLs: whose host it is, where the API starts, and which HTTP proxy leads there."""

import ipaddress
import logging
import re
from collections.abc import Iterable
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

log = logging.getLogger(__name__)

_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_VERSION = re.compile(r"/v\d+(?:(?:alpha|beta)\d*)?(?:/|$)")
_LOCAL_SUFFIXES = (
    ".localhost",
    ".local",
    ".localdomain",
    ".internal",
    ".lan",
    ".home.arpa",
    ".svc",
    ".consul",
)


def host_of(url: str) -> str:
    """The host in lower case, or "" if two parsers might disagree on what it is."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    host = (parts.hostname or "").removesuffix(".")
    plain = "\\" not in parts.netloc and (_NAME.fullmatch(host) or _address(host))
    return host if plain else ""


def matches(host: str, patterns: Iterable[str]) -> bool:
    """A pattern is a whole host name, or `*.domain` for any name under that domain."""
    return any(host.endswith(p[1:]) if p.startswith("*.") else host == p for p in patterns)


def is_loopback(host: str) -> bool:
    if address := _address(host.strip("[]")):
        return address.is_loopback
    return host == "localhost" or host.endswith(".localhost")


def is_local(host: str) -> bool:
    """Is it a loopback, private or cluster name?"""
    if address := _address(host):
        return not address.is_global
    return bool(host) and ("." not in host or host.endswith(_LOCAL_SUFFIXES))


def api_base(url: str, usual_path: str = "/v1") -> str:
    """The URL that routes are appended to. `usual_path` is where this host is known to serve."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    if f"{usual_path}/".startswith(path.removesuffix("/v1") + "/"):
        path = usual_path
    elif not _VERSION.search(path) and "/deployments/" not in path:
        path += "/v1"
    return parts._replace(path=path, fragment="").geturl()


def check_url(url: str) -> str:
    if not host_of(url) or urlsplit(url).scheme not in ("http", "https"):
        raise ValueError("must be an http or https URL, such as https://api.example.com/v1")
    return url


def check_host_pattern(pattern: str) -> str:
    if not _NAME.fullmatch(pattern.lower().removeprefix("*.")):
        raise ValueError("each must be a host name or *.domain, with no scheme, port or path")
    return pattern.lower()


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def proxy_for(url: str) -> str | None:
    """Chooses from `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`.

    Loopback, private and cluster hosts get none.
    """
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or is_local(host_of(url)):
        return None
    if proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    if parts.scheme not in proxies and proxy.lower().startswith("socks"):
        log.warning("ALL_PROXY is not used, since it names a SOCKS proxy. Set HTTPS_PROXY instead.")
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
