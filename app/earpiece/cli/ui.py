"""`earpiece ui`: serves the page on the stored records, with no upstream."""

import argparse
import os
import sys
import webbrowser
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

from earpiece.api.viewer import create_viewer
from earpiece.cli.serve import listen, serve_app
from earpiece.cli.support.sources import StoredRecords, add_run_argument, readable_store
from earpiece.errors import UsageError
from earpiece.settings import Settings, load_settings

PORT = 8090  # not the gateway's, so that both can run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=int, default=PORT, help="the port to listen on (default: %(default)s)")
    add("--no-browser", action="store_true", help="only print the page's address")
    add = parser.add_argument_group("the records, as for 'earpiece serve'").add_argument
    add("--config", type=Path, metavar="FILE", help="the YAML settings")
    add("--data-dir", type=Path, metavar="DIR", help="the journal's folder")
    add("--redis-url", metavar="URL", help="the Redis that holds the records")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.port:
        raise UsageError("--port must be from 1 to 65535.")
    flags = {name: getattr(arguments, name) for name in ("host", "port", "data_dir", "redis_url")}
    name = arguments.name or arguments.run
    with readable_store(load_settings(arguments.config, {**flags, "workers": 1})) as settings:
        if name:
            _require_run(settings, name)
        host = f"[{settings.host.strip('[]')}]" if ":" in settings.host else settings.host
        url = f"http://{host}:{settings.port}/ui" + (f"#{urlencode({'run': name})}" if name else "")

        def announce() -> None:
            print(f"The page is at {url}\nCtrl-C stops it.", flush=True)
            # Without a display, `webbrowser` would start a text browser in this terminal.
            has_display = sys.platform != "linux" or os.environ.keys() & {
                "DISPLAY",
                "WAYLAND_DISPLAY",
            }
            if has_display and sys.stdout.isatty() and not arguments.no_browser:
                webbrowser.open(url)

        viewer = create_viewer(settings, announce)
        with listen(settings) as listener:
            return serve_app(settings, viewer, listener)


def _require_run(settings: Settings, name: str) -> None:
    with closing(StoredRecords(settings)) as stored:
        if name not in stored.runs():
            raise UsageError(stored.not_found(name).message)
