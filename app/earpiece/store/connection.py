"""Connects to any kind of Redis, and turns all its errors into `Unavailable`."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.resources import files
from typing import Any

from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from earpiece.errors import Unavailable
from earpiece.store.redis_url import RedisUrl

_TIMEOUT_SECONDS = 1.5
_SCRIPTS = {file.name: file.read_bytes() for file in (files("earpiece.store") / "lua").iterdir()}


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
