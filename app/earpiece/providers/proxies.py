"""Chooses the HTTP proxy for a URL from `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`."""

import logging
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from earpiece.providers import urls

log = logging.getLogger(__name__)


def proxy_for(url: str) -> str | None:
    """Returns the proxy's URL, or None. Loopback, private and cluster hosts get none."""
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or urls.is_local(urls.host_of(url)):
        return None
    if proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    if parts.scheme not in proxies and proxy.lower().startswith("socks"):
        log.warning("ALL_PROXY is not used, since it names a SOCKS proxy. Set HTTPS_PROXY instead.")
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
