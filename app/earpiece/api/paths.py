"""The proxied routes, under each of their prefixes. Nothing else is ever forwarded."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from earpiece.routes import ROUTES, Route
from earpiece.wire.request.options import UrlOptions

_BY_PATH = {route.path: route for route in ROUTES.values()}
_PATTERN = re.compile(
    r"(?:/run/(?P<run>[^/]+)(?:/repeat/(?P<repeat>[^/]+))?)?"
    r"(?:/with/(?P<listed>[^/]+))?"
    r"(?:/openai(?:/deployments/(?P<model>.+?))?)?"
    rf"(?:/v1){{0,2}}/?(?P<path>{'|'.join(_BY_PATH)})/?"
)


class Proxied(NamedTuple):
    """A URL that names a proxied route."""

    route: Route
    in_url: UrlOptions


@lru_cache(maxsize=256)
def match_proxied(raw_path: bytes) -> Proxied | None:
    if not (match := _PATTERN.fullmatch(raw_path.decode("latin-1"))):
        return None
    labels = tuple((name, unquote(match[name])) for name in ("run", "repeat") if match[name])
    in_url = UrlOptions(labels, match["listed"] or "", match["model"] and unquote(match["model"]))
    return Proxied(_BY_PATH[match["path"]], in_url)
