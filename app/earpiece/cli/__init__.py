"""The `earpiece` command. Each module here is one command, with `add_arguments` and `run`."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from earpiece import __version__
from earpiece.errors import UsageError

COMMANDS = {
    "serve": "run the gateway",
    "demo": "transcribe a long recording three times with a local Whisper, and summarise",
    "local-model": "serve a local Whisper with a 30 s window",
    "check": "test that each configured model answers, and hears a known clip",
    "eval": "send a data set several times, score it, and summarise",
    "rescore": "score the saved replies of an evaluation again",
    "import": "read a harness's output into a run, joined to its requests",
    "stats": "print a run's summary",
    "table": "print a run's models by its data sets, also as Markdown, LaTeX or CSV",
    "errors": "split a model's errors by kind and by cause, and list its confusions",
    "compare": "compare two models or runs, paired by task",
    "ui": "serve the page on the stored records, with no upstream",
    "export": "write a run's records as JSON Lines or CSV",
    "delete": "remove a run's records, scores and content for good",
    "forget": "end the warnings about a replica that is gone for good",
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
            module = _import_command(name, owns_process=argv is None)
            module.add_arguments(command)
            command.set_defaults(handler=module.run)
    arguments = parser.parse_args(words)
    try:
        return int(arguments.handler(arguments))
    except UsageError as error:
        from earpiece.cli.support.terminal import visible  # the text may quote a file or a server

        print("earpiece:", "\n".join(map(visible, str(error).split("\n"))), file=sys.stderr)
        return 2
    except BrokenPipeError:  # as in `earpiece export | head`; the last flush must not complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130


def _import_command(name: str, *, owns_process: bool) -> ModuleType:
    """What is imported lives for ever, so collecting it would only slow the start and the exit."""
    path = f"earpiece.cli.{name.replace('-', '_')}"
    if not owns_process:
        return import_module(path)
    gc.disable()
    try:
        return import_module(path)
    finally:
        gc.freeze()
        gc.enable()
