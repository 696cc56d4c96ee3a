"""Connects to any kind of Redis, and turns all its errors into `Unavailable`.

No message here quotes `redis_url`, since any part of it may be a password.
"""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from redis import exceptions
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from earpiece.errors import Unavailable, UsageError, did_you_mean

_TIMEOUT_SECONDS = 1.5
_SCRIPTS = {file.name: file.read_bytes() for file in (files("earpiece.store") / "lua").iterdir()}
_URL = re.compile(
    r"(?P<scheme>rediss?|unix(?=:))(?:\+(?P<kind>sentinel|cluster))?://"
    r"(?P<login>[^/?#]*@)?(?P<hosts>[^/?#]*)(?P<path>[^?#]*)(?P<query>[^#]*)",
    re.IGNORECASE,
)
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_OPTIONS = (
    *("db", "username", "password", "sentinel_username", "sentinel_password", "client_name"),
    *("socket_timeout", "socket_connect_timeout", "socket_keepalive", "health_check_interval"),
    *("retry_on_timeout", "max_connections", "protocol", *_TLS_FILES, "ssl_ca_path"),
    *("ssl_password", "ssl_cert_reqs", "ssl_check_hostname", "ssl_min_version", "ssl_ciphers"),
)
_ESCAPE = "In a password, write / as %2F, ? as %3F, # as %23 and @ as %40."


@dataclass(frozen=True)
class RedisUrl:
    """Where Redis is, and the keyword arguments for redis-py's client."""

    kind: str  # single, unix, sentinel or cluster
    hosts: list[tuple[str, int]]
    name: str  # Sentinel's name for the primary, or a socket's path
    options: dict[str, Any] = field(repr=False)
    sentinel_login: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        return ",".join(f"{host}:{port}" for host, port in self.hosts) or self.name

    def scrub(self, text: str) -> str:
        """Hides the passwords, since Redis repeats the arguments of an unknown command."""
        for login in (self.options, self.sentinel_login):
            if password := login.get("password"):
                text = text.replace(password, "***")
        return text


def parse_redis_url(url: str) -> RedisUrl:
    """Sentinel and Cluster URLs are split into one plain URL per host, for redis-py to parse."""
    if not (parts := _URL.match(url := url.strip())):
        raise _bad(
            "must start with one of redis://, rediss://, unix://, redis+sentinel:// and redis+cluster://."
        )
    scheme, path = parts["scheme"].lower(), parts["path"]
    kind = "unix" if scheme == "unix" else (parts["kind"] or "single").lower()
    if "#" in url or (kind != "unix" and "@" in path + parts["query"]):
        raise _bad(f"cannot be read. {_ESCAPE}")
    name, _, db = path.strip("/").partition("/") if kind == "sentinel" else ("", "", path)
    query = parts["query"].replace("+", "%2B")  # a plus in a password is not a space
    try:
        parsed = [
            parse_url(f"{scheme}://{parts['login'] or ''}{host.strip()}/{db.lstrip('/')}{query}")  # type: ignore[no-untyped-call]
            for host in parts["hosts"].split(",")
        ]
        port = 26379 if kind == "sentinel" else 6379
        hosts = [(one.pop("host"), one.pop("port", port)) for one in parsed if kind != "unix"]
    except (ValueError, KeyError) as error:
        if str(error).startswith("Invalid value for"):  # names the option, and not its value
            raise _bad(f"has a bad option. {error}") from None
        raise _bad(f"needs HOST or HOST:PORT after the scheme and login. {_ESCAPE}") from None
    options, name = parsed[0], unquote(path if kind == "unix" else name)
    if kind == "single" and len(hosts) > 1:
        raise _bad("names several hosts. Start it with redis+sentinel:// or redis+cluster://.")
    if kind in ("unix", "sentinel") and not name:
        needed = "socket's path" if kind == "unix" else "primary's name, as in HOST:26379/mymaster"
        raise _bad(f"must end with the {needed}.")
    if kind != "unix" and not re.fullmatch("[0-9]*", db.strip("/")):
        raise _bad("must name its database by a number, as in redis://HOST:6379/0.")
    if kind == "cluster" and options.pop("db", 0):
        raise _bad("names a database, and a Cluster has only number 0.")
    options = _checked(options, secure=scheme == "rediss")
    login = {key: options.pop(f"sentinel_{key}", None) for key in ("username", "password")}
    return RedisUrl(kind, hosts, name, options, login)


def _checked(parsed: dict[str, Any], *, secure: bool) -> dict[str, Any]:
    """Refuses at the start what redis-py would only find when it connects."""
    options = {k: v for k, v in parsed.items() if k not in ("connection_class", "path")}
    for name, value in options.items():
        if name not in _OPTIONS:
            raise _bad(f"has an unknown option.{did_you_mean(name, _OPTIONS)}")
        if name.startswith("ssl_") and not secure:
            raise _bad(f"has the option {name}, which needs a scheme that starts with rediss.")
        if name in _TLS_FILES and not Path(value).is_file():
            raise _bad(f"has {name}={value}, and there is no such file.")
    if "username" in options and "password" not in options:
        raise _bad("has a user with no password. A password alone follows a colon: //:PASSWORD@.")
    verify = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if verify not in ("required", "optional", "none"):
        raise _bad("takes ssl_cert_reqs=required or none.")
    return options | {"ssl": True, "ssl_cert_reqs": verify} if secure else options


def _bad(reason: str) -> UsageError:
    return UsageError(f"redis_url {reason}")


class RedisConnection:
    """A lazy connection to Redis. It reconnects after an error, to find a new primary or node."""

    def __init__(self, url: RedisUrl) -> None:
        self.url = url
        self._clients: list[Any] = []  # the client for data, then those of any Sentinels
        self._lock = threading.Lock()

    def close(self) -> None:
        clients, self._clients = self._clients, []
        for client in clients:
            with suppress(Exception):
                client.close()

    @contextmanager
    def client(self) -> Iterator[Any]:
        """Raises `Unavailable` for whatever goes wrong inside."""
        clients = None
        try:
            with self._lock:
                clients = self._clients = self._clients or _connect(self.url)
            yield clients[0]
        # The Cluster client raises built-in errors as well as its own when nodes go away.
        except Exception as error:
            if clients is self._clients:
                self.close()
            reason = self.url.scrub(_explain(error))
            raise Unavailable(f"Redis at {self.url} cannot be used: {reason}") from None

    def run(self, script: str, keys: Sequence[str], *values: str | bytes | float) -> Any:
        """Runs one of the scripts in `lua/`."""
        with self.client() as client:
            return client.eval(_SCRIPTS[f"{script}.lua"], len(keys), *keys, *values)


def _connect(url: RedisUrl) -> list[Any]:
    redis: Any = import_module("redis")  # which of its classes are typed varies by release
    timeouts = {"socket_timeout": _TIMEOUT_SECONDS, "socket_connect_timeout": _TIMEOUT_SECONDS}
    options = {"protocol": 2, "retry": Retry(NoBackoff(), 0), **timeouts, **url.options}
    if url.kind == "cluster":
        nodes = [redis.cluster.ClusterNode(*host) for host in url.hosts]
        return [redis.RedisCluster(startup_nodes=nodes, require_full_coverage=False, **options)]
    if url.kind == "sentinel":
        group = redis.Sentinel(url.hosts, sentinel_kwargs=options | url.sentinel_login | {"db": 0})
        return [group.master_for(url.name, **options), *group.sentinels]
    if url.kind == "unix":
        return [redis.Redis(unix_socket_path=url.name, **options)]
    return [redis.Redis(*url.hosts[0], **options)]


def _explain(error: Exception) -> str:
    if isinstance(error, exceptions.AuthenticationError):
        return "it refused the login. Check the user and password in redis_url."
    if isinstance(error, exceptions.AskError):
        return "it is part of a Cluster. Start redis_url with redis+cluster://."
    return str(error) or type(error).__name__
