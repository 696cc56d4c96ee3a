"""`redis_url`, taken apart. No message here quotes the URL, since any part may be a password."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from earpiece.errors import UsageError, did_you_mean

Kind = Literal["single", "unix", "sentinel", "cluster"]

_SCHEMES: dict[str, Kind] = {
    "redis": "single",
    "rediss": "single",
    "unix": "unix",
    "redis+sentinel": "sentinel",
    "rediss+sentinel": "sentinel",
    "redis+cluster": "cluster",
    "rediss+cluster": "cluster",
}
_URL = re.compile(
    r"(?P<scheme>[\w+]+)://(?:(?P<login>[^/?#]*)@)?(?P<hosts>[^/?#]*)"
    r"(?P<path>[^?#]*)(?:\?(?P<query>[^#]*))?"
)
_HOST = re.compile(r"(?:\[(?P<six>[0-9a-fA-F:.]+)\]|(?P<name>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?")
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_TLS_FILES, "ssl_cert_reqs", "ssl_check_hostname")
_ESCAPE = "In a password, write / as %2F, ? as %3F, # as %23 and @ as %40."


@dataclass(frozen=True)
class Address:
    kind: Kind
    hosts: list[tuple[str, int]]
    name: str  # Sentinel's name for the primary, or a socket's path
    db: int
    tls: dict[str, Any]
    login: dict[str, Any] = field(repr=False)
    sentinel_login: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        return ",".join(f"{host}:{port}" for host, port in self.hosts) or self.name

    def scrub(self, text: str) -> str:
        """Redis repeats a command that it does not know, with its arguments."""
        for login in (self.login, self.sentinel_login):
            if password := login.get("password"):
                text = text.replace(password, "***")
        return text


def parse_address(url: str) -> Address:
    scheme = url.strip().partition("://")[0].lower()
    if (kind := _SCHEMES.get(scheme)) is None:
        raise _bad(f"must start with one of {', '.join(name + '://' for name in _SCHEMES)}.")
    parts = _URL.fullmatch(url.strip())
    if not parts or (kind != "unix" and "@" in parts["path"] + (parts["query"] or "")):
        raise _bad(f"cannot be read. {_ESCAPE}")
    secure = scheme.startswith("rediss")
    options = _options(parts["query"] or "", kind, secure)
    name, db = _name_and_db(parts["path"], kind)
    username, _, password = (parts["login"] or "").partition(":")
    if username and not password and "password" not in options:
        raise _bad("has a user with no password. A password alone follows a colon: //:PASSWORD@.")
    login = {"username": unquote(username), "password": unquote(password)}
    return Address(
        kind=kind,
        hosts=[] if kind == "unix" else _hosts(parts["hosts"], kind),
        name=name,
        db=_db(options.get("db", db), kind),
        tls=_tls(options) if secure else {},
        login={key: options.get(key, value) or None for key, value in login.items()},
        sentinel_login={key: options.get(f"sentinel_{key}") for key in login},
    )


def _bad(reason: str) -> UsageError:
    return UsageError(f"redis_url {reason}")


def _options(query: str, kind: Kind, secure: bool) -> dict[str, str]:
    known = ["db", "username", "password", *(_TLS_OPTIONS if secure else ())]
    if kind == "sentinel":
        known += ["sentinel_username", "sentinel_password"]
    pairs = (item.partition("=") for item in query.split("&") if item)
    options = {name: unquote(value) for name, _, value in pairs}
    for name in options:
        if name in _TLS_OPTIONS and not secure:
            raise _bad(f"has the option {name}, which needs a scheme that starts with rediss.")
        if name not in known:
            raise _bad(f"has an unknown option.{did_you_mean(name, known)}")
    return options


def _hosts(text: str, kind: Kind) -> list[tuple[str, int]]:
    hosts = []
    for item in text.split(","):
        found = _HOST.fullmatch(item.strip())
        if not found or not 0 < int(found["port"] or 1) < 65536:
            raise _bad(f"needs HOST or HOST:PORT after the scheme and login. {_ESCAPE}")
        usual_port = 26379 if kind == "sentinel" else 6379
        hosts.append((found["six"] or found["name"], int(found["port"] or usual_port)))
    if kind == "single" and len(hosts) > 1:
        raise _bad("names several hosts. Start it with redis+sentinel:// or redis+cluster://.")
    return hosts


def _name_and_db(path: str, kind: Kind) -> tuple[str, str]:
    if kind not in ("unix", "sentinel"):
        return "", path.strip("/")
    name, _, db = (path, "", "") if kind == "unix" else path.strip("/").partition("/")
    if not name:
        needed = "socket's path" if kind == "unix" else "primary's name, as in HOST:26379/mymaster"
        raise _bad(f"must end with the {needed}.")
    return unquote(name), db


def _db(text: str, kind: Kind) -> int:
    if not re.fullmatch("[0-9]{0,9}", text):
        raise _bad("must name its database by a number, as in redis://HOST:6379/0.")
    if kind == "cluster" and int(text or 0):
        raise _bad("names a database, and a Cluster has only number 0.")
    return int(text or 0)


def _tls(options: dict[str, str]) -> dict[str, Any]:
    files = {name: options[name] for name in _TLS_FILES if name in options}
    for name, path in files.items():
        if not Path(path).is_file():
            raise _bad(f"has {name}={path}, and there is no such file.")
    verify = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    check_host = options.get("ssl_check_hostname", "true").lower()
    if verify not in ("required", "none") or check_host not in ("true", "false"):
        raise _bad("takes ssl_cert_reqs=required or none, and ssl_check_hostname=true or false.")
    checks = verify == "required" and check_host == "true"
    return {"ssl": True, "ssl_cert_reqs": verify, "ssl_check_hostname": checks, **files}
