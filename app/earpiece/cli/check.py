"""`earpiece check`: does each configured model answer, does it hear, and for how long?"""

import argparse
import asyncio
from pathlib import Path

from earpiece.check import HearingWindow, Verdict, check_models, find_window, open_probe
from earpiece.cli.support import terminal
from earpiece.settings import Settings, load_settings

_ANSWERS = {True: ("yes", "green"), False: ("NO", "bold red"), None: ("unknown", "dim")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="a YAML file of settings")
    add("--upstream", metavar="URL", help="the backend (default: http://127.0.0.1:8000/v1)")
    add("--provider", metavar="NAME", help="its kind (default: guessed from the URL)")
    add("--model", action="append", default=[], help="check only this model; may be repeated")
    window = (
        "also find how many seconds each model hears: to within 1 s below 120 s, 5 s below 600 s, "
        "and 30 s up to 1,800 s"
    )
    add("--window", action="store_true", help=window)


def run(arguments: argparse.Namespace) -> int:
    flags = {"upstream": arguments.upstream, "provider": arguments.provider}
    settings = load_settings(arguments.config, flags)
    return 0 if asyncio.run(_check(settings, arguments.model, windows=arguments.window)) else 1


async def _check(settings: Settings, models: list[str], *, windows: bool) -> bool:
    has_passed = True
    async with open_probe(settings) as probe:
        for verdict in await check_models(probe, models):
            _print_verdict(verdict)
            has_passed &= bool(verdict.heard)
            if windows and verdict.heard:
                window = await find_window(probe, verdict)
                _print_window(window)
                has_passed &= window.is_known
    return has_passed


def _print_verdict(verdict: Verdict) -> None:
    out = terminal.console()
    out.print(terminal.plain(verdict.model, "bold"))
    for question, answer in (
        ("reachable", verdict.reachable),
        ("key accepted", verdict.key_accepted),
        ("heard the clip", verdict.heard),
    ):
        out.print(f"  {question + ':':<15}", terminal.plain(*_ANSWERS[answer]))
    out.print(terminal.plain(f"  {verdict.detail}"), soft_wrap=True)


def _print_window(window: HearingWindow) -> None:
    out = terminal.console()
    out.print(terminal.plain(f"  {window.detail}"), soft_wrap=True)
    if window.is_known:
        out.print(terminal.plain(f"  chunk_seconds: {window.seconds}", "bold cyan"))
