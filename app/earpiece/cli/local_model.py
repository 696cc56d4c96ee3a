"""`earpiece local-model`: a real Whisper on the CPU, behind OpenAI's routes."""

import argparse
import os
import socket
import sys
import warnings
from importlib.util import find_spec

from earpiece.errors import UsageError

DEFAULT_MODEL = "openai/whisper-base"

LIBRARY_SETTINGS = {
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # By default torch's threads spin for so long that any other busy process stalls them all.
    "GOMP_SPINCOUNT": "10000",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    parser.add_argument(
        "--progress", action="store_true", help="report a download also when not on a terminal"
    )


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        default=DEFAULT_MODEL,
        metavar="NAME",
        help="a Whisper on Hugging Face, or a folder that holds one (default: %(default)s)",
    )


def require_local_extra(*modules: str) -> None:
    if absent := [name for name in ("torch", "transformers", *modules) if not find_spec(name)]:
        raise UsageError(
            f"This command needs the extra 'local' (missing: {', '.join(absent)}). "
            "In Earpiece's folder, run: pip install '.[local]'"
        )


def run(arguments: argparse.Namespace) -> int:
    require_local_extra()
    with _bind(arguments.host, arguments.port) as listener:
        for name, value in LIBRARY_SETTINGS.items():
            os.environ.setdefault(name, value)
        warnings.simplefilter("ignore")
        _serve(arguments.model, listener, arguments.progress or sys.stderr.isatty())
    return 0


def _serve(name: str, listener: socket.socket, progress: bool) -> None:
    # Imported late: the libraries read LIBRARY_SETTINGS on import, which takes seconds.
    from earpiece.local_model.download import find_model

    folder = find_model(name, _say if progress else lambda _: None)
    _say(f"Loading {name}")

    from aiohttp import web

    from earpiece.local_model.app import make_app
    from earpiece.local_model.whisper import Whisper

    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
    web.run_app(
        make_app(Whisper(name, folder)),
        sock=listener,
        backlog=1024,
        handler_cancellation=True,
        shutdown_timeout=1,
        access_log=None,
        print=lambda _: _say(f"Serving {name} at {url}. It hears the first 30 s of a clip."),
    )


def _bind(host: str, port: int) -> socket.socket:
    """Claims the port before the model loads. It refuses connections until the model is ready."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise UsageError(
            f"Cannot listen on {host}:{port}: {error}. Give another --port or --host."
        ) from None
    return listener


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
