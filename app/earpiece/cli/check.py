"""`earpiece check`: does each configured model answer, and does it hear?"""

import argparse
import asyncio
from pathlib import Path

from earpiece.check.probe import open_probe
from earpiece.check.verdicts import Verdict, check_models
from earpiece.cli.support import terminal
from earpiece.settings import Settings, load_settings

_ANSWERS = {True: ("yes", "green"), False: ("NO", "bold red"), None: ("unknown", "dim")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="a YAML file of settings")
    add("--upstream", metavar="URL", help="the backend (default: http://127.0.0.1:8000/v1)")
    add("--provider", metavar="NAME", help="its kind (default: guessed from the URL)")
    add("--model", action="append", default=[], help="check only this model; may be repeated")


def run(arguments: argparse.Namespace) -> int:
    flags = {"upstream": arguments.upstream, "provider": arguments.provider}
    verdicts = asyncio.run(_check(load_settings(arguments.config, flags), arguments.model))
    out = terminal.console()
    for verdict in verdicts:
        out.print(terminal.plain(verdict.model, "bold"))
        for question, answer in (
            ("reachable", verdict.reachable),
            ("key accepted", verdict.key_accepted),
            ("heard the clip", verdict.heard),
        ):
            out.print(f"  {question + ':':<15}", terminal.plain(*_ANSWERS[answer]))
        out.print(terminal.plain(f"  {verdict.detail}"), soft_wrap=True)
    return 0 if all(verdict.heard for verdict in verdicts) else 1


async def _check(settings: Settings, models: list[str]) -> list[Verdict]:
    async with open_probe(settings) as probe:
        return await check_models(probe, models)
