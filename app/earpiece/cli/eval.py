"""`earpiece eval`: sends a data set several times, scores it, and prints the summary."""

import argparse
import asyncio
import json
import re
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlencode

from earpiece.cli.support import children, terminal
from earpiece.cli.support.eval_output import Printer, print_failures
from earpiece.cli.support.sources import STORE_FLAGS, add_source_arguments, named_gateway
from earpiece.cli.support.summary import add_format_argument
from earpiece.errors import UsageError, did_you_mean
from earpiece.evaluation.datasets.columns import IGNORE, ROLES
from earpiece.evaluation.datasets.read import ReadOptions
from earpiece.evaluation.datasets.source import RESULTS, column_name
from earpiece.evaluation.evaluate import EvalOptions, evaluate
from earpiece.evaluation.gateway import GatewayClient
from earpiece.scoring.scorers import SCORERS
from earpiece.settings import Guard, LongAudio, load_settings
from earpiece.tables.rows import allow_long_cells
from earpiece.wire.body import as_dict

SERVE_FLAGS = (*STORE_FLAGS, "upstream", "provider")
_OWN_OPTIONS = {"run", "task", "repeat", "fallbacks"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="a file, a folder, or hf://datasets/…")
    add("--model", action="append", required=True, help="give it again for each further model")
    add("--repeats", type=_positive, default=1, metavar="K", help="default: %(default)s")
    add("--run", metavar="NAME", help="default: the data set's name")
    add("--output", type=Path, metavar="DIR", help=f"for the replies (default: {RESULTS}/NAME)")
    add("--score", choices=SCORERS, help="default: chosen by each row's columns and task_type")
    add("--judge", metavar="MODEL", help="score by this model's verdict")
    add("--language", metavar="CODE", help="of the references, such as de")
    add("--ablate", choices=("silence", "noise"), help="run again on this, and print the gain")
    add("--concurrency", type=_positive, default=8, metavar="N", help="default: %(default)s")
    add("--dry-run", action="store_true", help="show how the data set is read, and send nothing")
    add("--server-moved", action="store_true", help="resume with a model at its new address")
    waits = "for a --gateway that restarts (default: %(default)s)"
    add("--wait", type=_whole, default=300, metavar="SECONDS", help=waits)
    add_format_argument(parser)
    add = parser.add_argument_group("reading the data set").add_argument
    add("--audio-dir", type=Path, metavar="DIR", help="where relative paths start")
    roles = f"ROLE is one of: {', '.join([*ROLES, IGNORE])}"
    add("--column", type=_column, action="append", default=[], metavar="ROLE=NAME", help=roles)
    add("--header", type=_names, default=(), metavar="A,B,C", help="for a table that has none")
    add("--encoding", metavar="NAME", help="of its text, such as cp1250 (default: detected)")
    add("--split", metavar="NAME", help="only the rows of this split, such as test")
    first = "the first N tasks of each data set; with --seed, N at random"
    add("--limit", type=_positive, metavar="N", help=first)
    add = parser.add_argument_group("each request").add_argument
    add("--prompt", help="for rows that have none (default: one that suits the scorer)")
    add("--temperature", type=float)
    add("--max-tokens", type=_positive, metavar="N")
    add("--seed", type=int, help="repeat r is sent SEED + r")
    add("--long-audio", choices=get_args(LongAudio), help="what to do with a long clip")
    add("--guard", choices=get_args(Guard), help="what to do about a looping transcript")
    add("--vad", action="store_true", help="do not send chunks with no speech")
    add("--capture", action="store_true", help="keep audio and texts, for the page")
    add("--extra-body", type=_extra_body, default={}, metavar="JSON", help="further fields")
    own = add_source_arguments(parser)
    own.add_argument("--upstream", metavar="URL", help="the model's server")
    own.add_argument("--provider", metavar="NAME", help="its kind")


def run(arguments: argparse.Namespace) -> int:
    children.exit_cleanly_on_signals()
    allow_long_cells()
    printer = Printer(arguments.format)
    runners = asyncio.run(evaluate(_options(arguments), _gateway(arguments), printer))
    for runner in (failed := [runner for runner in runners if runner.failures]):
        print_failures(runner)
    if failed:
        terminal.note("The same command tries these again, and only these.")
    if runners:
        terminal.note(_how_to_see(runners[0].plan.run, arguments))
    return 1 if failed else 0


@contextmanager
def _gateway(arguments: argparse.Namespace) -> Iterator[GatewayClient]:
    if arguments.gateway:
        yield named_gateway(arguments, SERVE_FLAGS)
        return
    flags = {name: value for name in SERVE_FLAGS if (value := getattr(arguments, name))}
    # In the environment, a Redis password does not show in the gateway's command line.
    env = {f"EARPIECE_{name.upper()}": str(value) for name, value in flags.items()}
    key = arguments.api_key  # an open gateway hands it on to its upstream
    if load_settings(flags.pop("config", None), flags).api_keys:
        key = env["EARPIECE_API_KEYS"] = f"eval-{secrets.token_hex(16)}"
    words = ["serve", "--workers=1"]
    with children.start("gateway", words, env | children.GATEWAY_SETTINGS) as child:
        child.wait_until_up("/healthz")
        yield GatewayClient(child.url, key)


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


def _options(arguments: argparse.Namespace) -> EvalOptions:
    return EvalOptions(
        arguments.sources,
        arguments.model,
        _read_options(arguments),
        _request_parameters(arguments),
        repeats=arguments.repeats,
        run=arguments.run,
        output=arguments.output,
        judge=arguments.judge,
        ablate=arguments.ablate,
        concurrency=arguments.concurrency,
        dry_run=arguments.dry_run,
        server_moved=arguments.server_moved,
        wait=arguments.wait if arguments.gateway else 0,  # nothing restarts a gateway of our own
        config=arguments.config,
        shared_tasks=arguments.format != "json",
    )


def _read_options(arguments: argparse.Namespace) -> ReadOptions:
    method = arguments.score or ("judge" if arguments.judge else None)
    if (method == "judge") != bool(arguments.judge):
        raise UsageError("--score judge and --judge MODEL go together.")
    if (folder := arguments.audio_dir and arguments.audio_dir.expanduser()) and not folder.is_dir():
        raise UsageError(f"--audio-dir: there is no folder {folder}.")
    columns: dict[str, tuple[str, ...]] = {}
    for role, names in arguments.column:
        columns[role] = columns.get(role, ()) + names
    return ReadOptions(
        method=method,
        prompt=arguments.prompt,
        language=arguments.language,
        audio_dir=folder,
        columns=columns,
        header=arguments.header,
        limit=arguments.limit,
        seed=arguments.seed,
        encoding=arguments.encoding,
        split=arguments.split,
    )


def _request_parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    parameters = dict(arguments.extra_body)
    options = dict(parameters.get("earpiece", {}))
    for name in ("temperature", "max_tokens", "seed"):
        _set(parameters, name, getattr(arguments, name))
    for name in ("long_audio", "guard", "vad", "capture"):
        _set(options, name, getattr(arguments, name) or None)
    return {**parameters, "earpiece": options} if options else parameters


def _set(fields: dict[str, Any], name: str, value: Any) -> None:
    if value is not None and fields.setdefault(name, value) != value:
        flag = "--" + name.replace("_", "-")
        raise UsageError(f"{flag} and --extra-body give different values for '{name}'. Give one.")


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("must be a whole number")
    return int(text)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("must be a whole number, 1 or more")
    return int(text)


def _names(text: str) -> tuple[str, ...]:
    return tuple(map(column_name, text.split(",")))


def _column(text: str) -> tuple[str, tuple[str, ...]]:
    written, _, names = text.partition("=")
    if not all(_names(names)):
        raise argparse.ArgumentTypeError("write ROLE=NAME, such as text=sentence")
    if (role := column_name(written)) not in (known := [*ROLES, IGNORE]):
        raise argparse.ArgumentTypeError(f"'{role}' is no role.{did_you_mean(role, known)}")
    return role, _names(names)


def _extra_body(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"not valid JSON: {error}") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("earpiece", {}), dict):
        raise argparse.ArgumentTypeError('must be a JSON object, such as {"top_p": 0.9}')
    nested = as_dict(fields.get("extra_body"))  # the gateway lifts its members
    if "n" in fields | nested:
        raise argparse.ArgumentTypeError("give --repeats in place of 'n', so each answer is scored")
    taken = (fields | nested).keys() & {"model", "messages", "stream"}
    taken |= {f"earpiece.{name}" for name in _OWN_OPTIONS & fields.get("earpiece", {}).keys()}
    if taken:
        raise argparse.ArgumentTypeError(f"'{min(taken)}' is for this command to set")
    return fields
