"""A connection to whichever kind of Redis the URL names, with its faults made one error."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha1
from importlib import import_module
from importlib.resources import files
from typing import Any

from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from earpiece.errors import Unavailable
from earpiece.store.address import Address

_TIMEOUT_SECONDS = 1.5


class Link:
    """Connects on first use, and afresh after a fault, so that it finds a new primary or layout."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._clients: list[Any] = []  # the one for data, then any that it leans on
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
                clients = self._clients = self._clients or _connect(self.address)
            yield clients[0]
        # The Cluster client lets out several kinds of error beyond its own when nodes go away.
        except Exception as error:
            if clients is self._clients:
                self.close()
            reason = self.address.scrub(_explain(error))
            raise Unavailable(f"Redis at {self.address} cannot be used: {reason}") from None

    def run(self, script: str, keys: Sequence[str], *values: str | bytes | float) -> Any:
        """Runs one of the scripts in `lua/`."""
        source, digest = _script(script)
        with self.client() as client:
            try:
                return client.evalsha(digest, len(keys), *keys, *values)
            except exceptions.NoScriptError:
                return client.eval(source, len(keys), *keys, *values)


@cache
def _script(name: str) -> tuple[bytes, str]:
    source = (files("earpiece.store") / "lua" / f"{name}.lua").read_bytes()
    return source, sha1(source, usedforsecurity=False).hexdigest()


def _connect(address: Address) -> list[Any]:
    redis: Any = import_module("redis")  # which of its classes are typed varies by release
    common = {
        "protocol": 2,
        "socket_timeout": _TIMEOUT_SECONDS,
        "socket_connect_timeout": _TIMEOUT_SECONDS,
        "retry": Retry(NoBackoff(), 0),
        **address.tls,
    }
    options = {**common, **address.login}
    match address.kind:
        case "single":
            return [redis.Redis(*address.hosts[0], db=address.db, **options)]
        case "unix":
            return [redis.Redis(unix_socket_path=address.name, db=address.db, **options)]
        case "cluster":
            nodes = [redis.cluster.ClusterNode(*host) for host in address.hosts]
            return [redis.RedisCluster(startup_nodes=nodes, require_full_coverage=False, **options)]
        case "sentinel":
            watchers = redis.Sentinel(
                address.hosts, sentinel_kwargs={**common, **address.sentinel_login}
            )
            primary = watchers.master_for(address.name, db=address.db, **options)
            return [primary, *watchers.sentinels]


def _explain(error: Exception) -> str:
    if isinstance(error, exceptions.AuthenticationError):
        return "it refused the login. Check the user and password in redis_url."
    if isinstance(error, exceptions.AskError):
        return "it is part of a Cluster. Start redis_url with redis+cluster://."
    return str(error) or type(error).__name__
