"""Keeps other sites' pages away from a server that a browser can reach."""

import ipaddress
from collections.abc import Collection, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from earpiece.errors import Forbidden


def check_origin(headers: Mapping[str, str], allowed: Collection[str], *, has_keys: bool) -> None:
    """`allowed` are origins in lower case. Programs pass, whatever name they call the server by."""
    if not is_browser(headers):
        return
    origin, host = headers.get("origin"), headers.get("host", "").lower()
    if "*" in allowed or (origin or "").lower() in allowed:
        return
    if origin is not None and origin.lower().partition("://")[2] != host:
        raise Forbidden("Another site's page may not use this server. Add it to cors_origins.")
    # With no key to stop it, a site could get in by pointing its own name at this machine.
    name = _name(host)
    if not (has_keys or _is_fixed(name) or (name and name in map(_name, allowed))):
        raise Forbidden(
            "A browser must call this server by localhost or by an IP address. To use another "
            "name, set api_keys, or add the name's origin to cors_origins."
        )


def is_browser(headers: Mapping[str, str]) -> bool:
    """A page can change its user agent in some browsers, but cannot remove `accept-language`.

    Node's `fetch` sends that too, with a `sec-fetch-mode` that a browser never sends on its own.
    """
    return (
        "origin" in headers
        or headers.get("user-agent", "").startswith("Mozilla/")
        or "sec-fetch-site" in headers
        or ("accept-language" in headers and "sec-fetch-mode" not in headers)
    )


def _name(place: str) -> str:
    """The host in an origin or in a `Host` header."""
    with suppress(ValueError):
        return urlsplit(place if "://" in place else f"//{place}").hostname or ""
    return ""


def _is_fixed(name: str) -> bool:
    """Is it a name that no site's DNS has a say in?"""
    with suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return name == "localhost" or name.endswith(".localhost")
