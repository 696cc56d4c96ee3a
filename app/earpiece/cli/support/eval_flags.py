"""The flags of `earpiece eval`."""

import argparse
import json
from pathlib import Path
from typing import Any, get_args

from earpiece.cli.support.report import add_format_argument
from earpiece.cli.support.sources import add_source_arguments
from earpiece.errors import UsageError, did_you_mean
from earpiece.evaluation.datasets.columns import IGNORE, ROLES
from earpiece.evaluation.datasets.members import RESULTS
from earpiece.evaluation.datasets.read import ReadOptions
from earpiece.evaluation.datasets.source import column_name
from earpiece.scoring.scorers import SCORERS
from earpiece.settings import Guard, LongAudio


def add_eval_flags(parser: argparse.ArgumentParser) -> None:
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
    add_format_argument(parser)
    add = parser.add_argument_group("reading the data set").add_argument
    add("--audio-dir", type=Path, metavar="DIR", help="where relative paths start")
    roles = f"ROLE is one of: {', '.join([*ROLES, IGNORE])}"
    add("--column", type=_column, action="append", default=[], metavar="ROLE=NAME", help=roles)
    add("--header", type=_names, default=(), metavar="A,B,C", help="for a table that has none")
    add("--limit", type=_positive, metavar="N", help="the first N tasks; with --seed, N at random")
    add = parser.add_argument_group("each request").add_argument
    add("--prompt", help="for rows that have none (default: one that suits the scorer)")
    add("--temperature", type=float)
    add("--max-tokens", type=_positive, metavar="N")
    add("--seed", type=int, help="repeat r is sent SEED + r")
    add("--long-audio", choices=get_args(LongAudio), help="'parts' suits questions")
    add("--guard", choices=get_args(Guard), help="what to do about a looping transcript")
    add("--vad", action="store_true", help="do not send chunks with no speech")
    add("--capture", action="store_true", help="keep audio and texts, for the page")
    add("--extra-body", type=_extra_body, default={}, metavar="JSON", help="further fields")
    own = add_source_arguments(parser)
    own.add_argument("--upstream", metavar="URL", help="the model's server")
    own.add_argument("--provider", metavar="NAME", help="its kind")


def read_options(arguments: argparse.Namespace) -> ReadOptions:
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
    )


def request_parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    parameters = dict(arguments.extra_body)
    for name in ("temperature", "max_tokens", "seed"):
        if (value := getattr(arguments, name)) is not None:
            parameters[name] = value
    for name in ("long_audio", "guard", "vad", "capture"):
        if value := getattr(arguments, name):
            parameters["earpiece"] = {**parameters.get("earpiece", {}), name: value}
    return parameters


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
    if taken := sorted(fields.keys() & {"model", "messages", "stream", "n"}):
        raise argparse.ArgumentTypeError(f"'{taken[0]}' is for this command to set")
    return fields
