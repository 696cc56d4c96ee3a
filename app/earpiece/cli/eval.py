"""`earpiece eval`: sends data sets to models, scores the replies, and prints the table."""

import argparse
import asyncio
import json
import re
import secrets
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlencode

from earpiece.cli.support import children, terminal
from earpiece.cli.support.eval_output import Printer, print_failures
from earpiece.cli.support.sources import STORE_FLAGS, add_source_arguments, named_gateway
from earpiece.evaluation.datasets.columns import IGNORE, ROLES
from earpiece.evaluation.datasets.source import RESULTS
from earpiece.evaluation.evaluate import EvalOptions, evaluate
from earpiece.evaluation.gateway import GatewayClient
from earpiece.evaluation.notes import gateway_environment
from earpiece.evaluation.provenance import changed_settings
from earpiece.evaluation.suite import Suite, check_extra_body, read_column, read_suite
from earpiece.scoring.scorers import SCORERS
from earpiece.settings import Cut, Guard, LongAudio, load_settings
from earpiece.tables.rows import allow_long_cells

SERVE_FLAGS = (*STORE_FLAGS, "upstream", "provider")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """A flag that is also a key of a suite has no default here, so that the suite's holds."""
    add = parser.add_argument
    add("datasets", nargs="*", metavar="SOURCE", help="a file, a folder, or hf://datasets/…")
    add("--suite", type=Path, metavar="FILE", help="data sets, models and settings; flags win")
    add("--model", action="append", dest="models", metavar="MODEL", help="may be repeated")
    add("--repeats", type=positive, metavar="K", help="default: 1")
    add("--run", metavar="NAME", help="default: the suite's name, or the first data set's")
    add("--output", type=Path, metavar="DIR", help=f"for the replies (default: {RESULTS}/NAME)")
    add("--score", choices=SCORERS, help="default: chosen by each row's columns and task_type")
    add("--judge", metavar="MODEL", help="score by this model's verdict")
    add("--language", metavar="CODE", help="of the references, such as de")
    add("--ablate", choices=("silence", "noise"), help="run again on this, and print the gain")
    kinds = "run again with noise:DB, phone or speed:FACTOR, and print the loss; may be repeated"
    add("--perturb", action="append", metavar="KIND", help=kinds)
    paced = "stream each clip over /v1/realtime at the pace of speech, and time its final text"
    add("--live", action="store_true", default=None, help=paced)
    add("--concurrency", type=positive, default=8, metavar="N", help="default: %(default)s")
    add("--dry-run", action="store_true", help="show how the data sets are read, and send nothing")
    add("--server-moved", action="store_true", help="resume with a model at its new address")
    waits = "for a --gateway that restarts (default: %(default)s)"
    add("--wait", type=_whole, default=300, metavar="SECONDS", help=waits)
    forms = ("table", "json", "csv", "markdown", "latex")
    add("--format", choices=forms, default="table", help="default: %(default)s")
    add = parser.add_argument_group("reading the data sets").add_argument
    own = "for one data set, such as german.language=de; may be repeated"
    add("--set", type=_own_key, action="append", default=[], metavar="NAME.KEY=VALUE", help=own)
    start = (
        "where relative paths start (default: the table's folder; "
        "for Kaldi, Lhotse and NeMo Gym also the current one)"
    )
    add("--audio-dir", metavar="DIR", help=start)
    roles = (
        f"ROLE is one of: {', '.join([*ROLES, IGNORE])}. "
        "audio, prompt and choices take several columns, as in audio=a,b"
    )
    column = checked(str, read_column)
    add("--column", type=column, action="append", dest="columns", metavar="ROLE=NAME", help=roles)
    add("--header", metavar="A,B,C", help="for a table that has none")
    add("--encoding", metavar="NAME", help="of its text, such as cp1250 (default: detected)")
    add("--split", metavar="NAME", help="only the rows of this split, such as test")
    first = "the first N tasks of each data set; with --seed, N at random"
    add("--limit", type=positive, metavar="N", help=first)
    add = parser.add_argument_group("each request").add_argument
    add("--prompt", help="for rows that have none (default: one that suits the scorer)")
    add("--temperature", type=float)
    add("--max-tokens", type=positive, metavar="N")
    seeds = "repeat r is sent SEED + r; with --limit, a model that takes no seed is sent none"
    add("--seed", type=int, help=seeds)
    add("--long-audio", choices=get_args(LongAudio), help="what to do with a long clip")
    add("--chunk-seconds", metavar="SECONDS", help="the longest chunk of a long clip")
    add("--cut", choices=get_args(Cut), help="where a long clip is cut")
    add("--guard", choices=get_args(Guard), help="what to do about a looping transcript")
    add("--vad", action="store_true", default=None, help="do not send chunks with no speech")
    add("--channels", metavar="mix|split|N", help="which of a clip's channels are heard")
    add("--capture", action="store_true", default=None, help="keep audio and texts, for the page")
    fields = checked(json.loads, check_extra_body)
    further = 'further fields, such as {"top_p": 0.9}; in place of n, give --repeats'
    add("--extra-body", type=fields, metavar="JSON", help=further)
    add_gateway_arguments(parser)


def add_gateway_arguments(parser: argparse.ArgumentParser) -> None:
    own = add_source_arguments(parser)
    own.add_argument("--upstream", metavar="URL", help="the model's server")
    own.add_argument("--provider", metavar="NAME", help="its kind")


def run(arguments: argparse.Namespace) -> int:
    children.exit_cleanly_on_signals()
    allow_long_cells()
    printer = Printer(arguments.format)
    runners = asyncio.run(evaluate(eval_options(arguments), open_gateway(arguments), printer))
    for runner in (failed := [runner for runner in runners if runner.failures]):
        print_failures(runner)
    if failed:
        terminal.note("The same command tries these again, and only these.")
    if runners:
        terminal.note(_how_to_see(runners[0].plan.run, arguments))
    return 1 if failed else 0


@contextmanager
def open_gateway(arguments: argparse.Namespace) -> Iterator[GatewayClient]:
    if arguments.gateway:
        yield named_gateway(arguments, SERVE_FLAGS)
        return
    flags = {name: value for name in SERVE_FLAGS if (value := getattr(arguments, name))}
    # In the environment, a Redis password does not show in the gateway's command line.
    env = {f"EARPIECE_{name.upper()}": str(value) for name, value in flags.items()}
    key = arguments.api_key  # an open gateway hands it on to its upstream
    settings = load_settings(flags.pop("config", None), flags)
    env |= gateway_environment(settings)
    if settings.api_keys:
        key = env["EARPIECE_API_KEYS"] = f"eval-{secrets.token_hex(16)}"
    words = ["serve", "--workers=1"]
    with children.start("gateway", words, env | children.GATEWAY_SETTINGS) as child:
        child.wait_until_up("/healthz")
        client = GatewayClient(child.url, key)
        client.own_settings = settings
        yield client


def _how_to_see(run: str, arguments: argparse.Namespace) -> str:
    if arguments.gateway:
        address = named_gateway(arguments, ()).name
        return f"See the samples at {address}/ui#{urlencode({'run': run})}"
    words = ["earpiece", "ui", f"--run={run}" if run.startswith("-") else run]
    for name in STORE_FLAGS:
        if value := getattr(arguments, name):
            secret = name == "redis_url" and re.search("@|password", value)
            words += [f"--{name.replace('_', '-')}", "YOUR_URL" if secret else str(value)]
    return f"See the samples with: {shlex.join(words)}"


def eval_options(arguments: argparse.Namespace) -> EvalOptions:
    flags = {name: value for name, value in vars(arguments).items() if name in Suite.model_fields}
    own: dict[str, dict[str, str]] = defaultdict(dict)
    for name, key, value in arguments.set:
        own[name][key] = value
    written = read_suite(arguments.suite) if arguments.suite else Suite()
    suite = written.with_flags(flags, own)
    return EvalOptions(
        suite,
        output=arguments.output,
        concurrency=arguments.concurrency,
        dry_run=arguments.dry_run,
        server_moved=arguments.server_moved,
        wait=arguments.wait if arguments.gateway else 0,  # nothing restarts a gateway of our own
        config=arguments.config,
        shared_tasks=arguments.format != "json",
        replaced=list(changed_settings(written, suite)),
    )


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("must be a whole number")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("must be a whole number, 1 or more")
    return int(text)


def _own_key(text: str) -> tuple[str, str, str]:
    if not (found := re.fullmatch(r"([^=]+)\.([^.=]+)=(.*)", text, re.DOTALL)):
        raise argparse.ArgumentTypeError("write NAME.KEY=VALUE, such as german.language=de")
    return found[1], found[2], found[3]


def checked(parse: Callable[[str], Any], check: Callable[[Any], object]) -> Callable[[str], Any]:
    """A flag's type that shows the check's own message."""

    def read(text: str) -> Any:
        try:
            check(value := parse(text))
        except json.JSONDecodeError as error:
            raise argparse.ArgumentTypeError(f"not valid JSON: {error}") from None
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        return value

    return read
