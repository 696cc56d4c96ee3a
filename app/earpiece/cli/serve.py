"""`earpiece serve`: checks the settings, opens the port and runs the workers."""

import argparse
import asyncio
import logging
import os
import resource
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp

from earpiece.api.connection.protocol import KEEP_ALIVE_SECONDS, Connections
from earpiece.cli.support.reloading import Reloader
from earpiece.errors import UsageError
from earpiece.processes.supervisor import CANNOT_START, Reloads, supervise
from earpiece.server import Gateway
from earpiece.settings import Settings, load_settings
from earpiece.store.store import Store, open_redis
from earpiece.telemetry.logs import configure_logging
from earpiece.telemetry.metrics import SHARED_FOLDER

log = logging.getLogger(__name__)

_BACKLOG = 4096
# libuv accepts one connection per listener in each turn of the loop, so a busy worker would leave
# a burst of clients waiting for seconds. Each copy of the listener accepts one more.
_LISTENERS = 32
_WANTED_FILES, _FEW_FILES = 65536, 8192


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="a YAML file of settings")
    add("--upstream", metavar="URL", help="the backend (default: http://127.0.0.1:8000/v1)")
    add("--provider", metavar="NAME", help="its kind (default: guessed from the URL)")
    add("--host", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=int, help="the port to listen on (default: 8080)")
    add("--workers", type=int, metavar="N", help="processes that serve (default: 1)")
    add("--data-dir", metavar="DIR", help="where the journal is kept (default: .earpiece)")
    add("--redis-url", metavar="URL", help="store records in this Redis")
    add("--audio-root", metavar="DIR", help="the only folder that audio paths may name")
    add(
        "--allow-anonymous",
        action="store_const",
        const=True,
        help="listen beyond loopback with upstream keys and no api_keys",
    )


def run(arguments: argparse.Namespace) -> int:
    flags = {
        name: value for name, value in vars(arguments).items() if name in Settings.model_fields
    }
    reloader = Reloader(partial(load_settings, arguments.config, flags))
    settings = reloader.settings
    if settings.audio_root and not settings.audio_root.is_dir():
        raise UsageError(f"audio_root: {settings.audio_root} is not a folder.")
    configure_logging(settings.log_level)
    asyncio.run(_try_store(settings))
    reloader.announce_upstreams()
    _raise_file_limit()
    with listen(settings) as listener:
        if settings.workers == 1:
            return serve_app(settings, reloader.gateway.app, listener)
        with tempfile.TemporaryDirectory(prefix="earpiece-metrics-") as folder:
            os.environ[SHARED_FOLDER] = folder
            return supervise(_run_worker, settings, listener, reloader)


def serve_app(settings: Settings, app: ASGIApp, listener: socket.socket) -> int:
    """Serves in this process until SIGINT or SIGTERM, and returns the exit status."""
    connections = Connections(settings, app)
    config = uvicorn.Config(
        connections.serve,
        interface="asgi3",
        http=cast(Any, connections.accept),
        ws=cast(Any, _websocket_protocol),
        ws_max_size=int(settings.max_event_mb * 2**20),
        ws_ping_timeout=None,  # the answer of a client that is being slowed waits behind its audio
        ws_per_message_deflate=False,  # a small message could unpack to more than its share
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=round(settings.drain_seconds),
    )
    server = uvicorn.Server(config)

    def stop(*_: object) -> None:
        server.should_exit = True

    # Once it has drained, uvicorn raises the signal again. A clean stop is exit status 0.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    # `dup` gives all workers' copies this one's mode, and a blocking one would freeze them.
    listener.setblocking(False)
    server.run([listener, *(listener.dup() for _ in range(_LISTENERS - 1))])
    return 0 if server.started else CANNOT_START


def _websocket_protocol(**arguments: Any) -> asyncio.Protocol:
    """It is imported with the first WebSocket, so that the start does not pay for it."""
    from earpiece.api.connection.websocket import WebSocket

    return WebSocket(**arguments)


def _run_worker(settings: Settings, listener: socket.socket, reloads: Reloads) -> None:
    configure_logging(settings.log_level)
    sys.exit(serve_app(settings, Gateway(settings, reloads).app, listener))


async def _try_store(settings: Settings) -> None:
    """A worker that could not open its store would show a traceback, not the reason."""
    store = Store(settings.model_copy(update={"redis_url": None, "retention_days": None}))
    open_redis(settings)
    await store.start()
    await store.close()


def _raise_file_limit() -> None:
    """A request in flight takes two file handles, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_FILES if hard == resource.RLIM_INFINITY else min(hard, _WANTED_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    if 0 < (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < _FEW_FILES:
        log.warning(
            "The limit on open files is %d, so a worker can hold only about %d requests at once. "
            "Raise the hard limit: ulimit -Hn, systemd's LimitNOFILE or Docker's --ulimit nofile.",
            limit,
            max(limit - 100, 0) // 2,
        )


def listen(settings: Settings) -> socket.socket:
    host, is_v6 = settings.host.strip("[]"), ":" in settings.host
    try:
        listener = socket.create_server(
            (host, settings.port),
            family=socket.AF_INET6 if is_v6 else socket.AF_INET,
            backlog=_BACKLOG,
            dualstack_ipv6=host == "::",
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise UsageError(
            f"Cannot listen on {settings.host}:{settings.port}: {cause}. "
            "Choose another --host or --port."
        ) from None
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if is_v6 else host}:{port}"
    log.info("Listening on %s. The page is at %s/ui.", url, url)
    return listener
