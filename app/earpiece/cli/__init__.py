"""The `earpiece` command. Each module here is one command, with `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from earpiece import __version__
from earpiece.errors import UsageError

COMMANDS = {
    "serve": "run the gateway",
    "demo": "transcribe a long recording three times with a local Whisper, and summarise",
    "local-model": "serve a local Whisper with a 30 s window",
    "check": "test that each configured model answers, and hears a known clip",
    "eval": "send a data set several times, score it, and summarise",
    "stats": "print a run's summary",
    "compare": "compare two models or runs, paired by task",
    "export": "write a run's records as JSON Lines or CSV",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="earpiece", description="An OpenAI-compatible gateway for audio."
    )
    parser.add_argument("--version", action="version", version=f"earpiece {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # only the chosen command's libraries are imported
            module = import_module(f"earpiece.cli.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(handler=module.run)
    arguments = parser.parse_args(words)
    try:
        return int(arguments.handler(arguments))
    except UsageError as error:
        print(f"earpiece: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
