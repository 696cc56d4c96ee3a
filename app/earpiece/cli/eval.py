"""`earpiece eval`: sends a data set several times, scores it, and prints the summary."""

import argparse
import asyncio
import json
import re
import secrets
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import gmtime, strftime
from typing import Any, get_args
from urllib.parse import urlencode

from earpiece.cli.support import children, eval_output, terminal
from earpiece.cli.support.eval_output import print_failures, run_with_progress
from earpiece.cli.support.sources import STORE_FLAGS, add_source_arguments, named_gateway
from earpiece.cli.support.summary import add_format_argument
from earpiece.errors import UsageError, did_you_mean
from earpiece.evaluation.ablation import NEEDS_AUDIO, listening_gains, save_tasks_that_need_audio
from earpiece.evaluation.datasets.columns import IGNORE, ROLES
from earpiece.evaluation.datasets.locate import default_run_name
from earpiece.evaluation.datasets.read import ReadOptions, read_dataset
from earpiece.evaluation.datasets.source import RESULTS, column_name
from earpiece.evaluation.gateway import GatewayClient
from earpiece.evaluation.plan import Backend, RunPlan
from earpiece.evaluation.replies import Replies, open_replies
from earpiece.evaluation.resume import (
    adopt_servers,
    check_unchanged,
    drop_abandoned_models,
    find_backends,
    reconcile,
)
from earpiece.evaluation.runner import Runner
from earpiece.evaluation.sender import connect, http_sender
from earpiece.scoring.scorers import SCORERS
from earpiece.settings import Guard, LongAudio, load_settings
from earpiece.tables.rows import allow_long_cells
from earpiece.wire.body import as_dict

_OWN_OPTIONS = {"run", "task", "repeat", "fallbacks"}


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
        encoding=arguments.encoding,
        split=arguments.split,
    )


def request_parameters(arguments: argparse.Namespace) -> dict[str, Any]:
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


SERVE_FLAGS = (*STORE_FLAGS, "upstream", "provider")

add_arguments = add_eval_flags


def run(arguments: argparse.Namespace) -> int:
    children.exit_cleanly_on_signals()
    allow_long_cells()
    plan = _plan(arguments)
    if arguments.dry_run:
        return 0
    with ExitStack() as stack:
        folder = arguments.output or _default_folder(plan.run)
        saved = [stack.enter_context(open_replies(folder, plan))]
        if kind := arguments.ablate:
            twin = saved[0].plan.ablated(kind)
            folder = arguments.output / kind if arguments.output else _default_folder(twin.run)
            saved.append(stack.enter_context(open_replies(folder, twin)))
        gateway = stack.enter_context(_gateway(arguments))
        runners = _prepare(saved, gateway, arguments)
        try:
            for runner in runners:
                _send(runner, gateway, arguments.concurrency)
            if saved[0].saved:
                gateway.patiently(lambda: _report(runners, saved[0], gateway, arguments.format))
        except (KeyboardInterrupt, UsageError):
            done = f"{sum(r.done for r in runners):,} of {sum(r.total for r in runners):,}"
            terminal.note(f"Stopped with {done} samples done. The same command resumes.")
            raise
    for runner in (failed := [runner for runner in runners if runner.failures]):
        print_failures(runner)
    if failed:
        terminal.note("The same command tries these again, and only these.")
    terminal.note(_how_to_see(plan.run, arguments, gateway))
    return 1 if failed else 0


def _plan(arguments: argparse.Namespace) -> RunPlan:
    dataset = read_dataset(arguments.sources, read_options(arguments))
    eval_output.print_dataset(dataset)
    plan = RunPlan(
        (arguments.run or "").strip() or default_run_name(arguments.sources[0]),
        dataset.tasks,
        list(dict.fromkeys(arguments.model)),
        arguments.repeats,
        arguments.judge,
        request_parameters(arguments),
        seed_draws_rows=bool(arguments.limit) and arguments.seed is not None,
    )
    if arguments.ablate and all(task.method == "none" for task in plan.tasks):
        raise UsageError("--ablate compares scores, and these tasks are not scored.")
    return plan


def _default_folder(run: str) -> Path:
    return Path(RESULTS, re.sub(r"^\.|[/\\%\x00-\x1f]", lambda found: f"%{ord(found[0]):02X}", run))


@contextmanager
def _gateway(arguments: argparse.Namespace) -> Iterator[GatewayClient]:
    if arguments.gateway:
        gateway = named_gateway(arguments, SERVE_FLAGS)
        gateway.on_wait = terminal.warn
        yield gateway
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


def _prepare(
    saved: list[Replies], gateway: GatewayClient, arguments: argparse.Namespace
) -> list[Runner]:
    """Checks everything that can refuse the command, and only then writes to the folders."""
    records = [reconcile(replies, gateway) for replies in saved]
    if arguments.gateway:  # it has answered, so its address is right
        gateway.patience = arguments.wait
    backends = asyncio.run(_backends(saved[0].plan, gateway))
    _check_flags(backends, arguments)
    for replies, (answered, _) in zip(saved, records, strict=True):
        adopt_servers(replies, backends, answered, have_moved=arguments.server_moved)
    if saved[0].is_relabelled:
        terminal.note("This run keeps the task names, subsets and groups with which it began.")
    runners = []
    for replies, (answered, lost) in zip(saved, records, strict=True):
        drop_abandoned_models(replies, gateway)
        replies.begin()
        runner = Runner(
            replace(replies.plan, backends=backends), replies, gateway, config=arguments.config
        )
        if lost:
            terminal.warn(f"Saved replies that have no record are asked again: {lost:,}.")
        reused = (one for one in replies.answers if one.model in runner.plan.models)
        if times := [answered[one.request_id].time for one in reused]:
            done = f"{runner.done:,} of {runner.total:,} samples are done"
            terminal.note(f"Resuming: {done}. Their replies were made {_period(times)}.")
        runners.append(runner)
    if any(runner.waiting for runner in runners) and (reason := gateway.why_not_ready()):
        terminal.warn(f"The gateway is not ready, so requests may wait. {reason}")
    return runners


async def _backends(plan: RunPlan, gateway: GatewayClient) -> dict[str, Backend]:
    async with connect(gateway) as connection:
        return await find_backends(plan, connection)


def _check_flags(backends: dict[str, Backend], arguments: argparse.Namespace) -> None:
    """A flag that some models cannot use is still obeyed if it has another use."""
    if unseeded := [model for model, backend in backends.items() if backend.drops_seed]:
        terminal.warn(f"--seed only draws the rows for {', '.join(unseeded)}, which takes no seed.")
    deaf = [model for model, backend in backends.items() if backend.drops_prompt]
    if arguments.prompt and deaf:
        fault = f"--prompt does not reach {', '.join(deaf)}, which only transcribes."
        if set(deaf) >= set(arguments.model):
            hint = """To hint at spellings, give --extra-body '{"prompt": "…"}'."""
            raise UsageError(f"{fault} Remove it. {hint}")
        terminal.warn(fault)


def _period(times: list[float]) -> str:
    first, last = (strftime("%Y-%m-%d %H:%M UTC", gmtime(end(times))) for end in (min, max))
    return f"at {first}" if first == last else f"between {first} and {last}"


def _send(runner: Runner, gateway: GatewayClient, concurrency: int) -> None:
    gateway.patiently(runner.post_plan)
    sender = http_sender(gateway, partial(check_unchanged, runner.plan))
    run_with_progress(runner, sender, runner.plan.run, concurrency)
    gateway.patiently(runner.post_results)


def _report(runners: list[Runner], replies: Replies, gateway: GatewayClient, form: str) -> None:
    plan = runners[0].plan
    twin = next((runner.plan for runner in runners[1:] if runner.done), None)
    gains = list(listening_gains(plan, twin, gateway)) if twin else []
    eval_output.print_summary(plan, gateway, gains, form)
    terminal.note(f"Replies: {replies.path}")
    if twin:
        folder = replies.path.parent
        count = f"{save_tasks_that_need_audio(plan, twin, gateway, folder):,}"
        where = folder / NEEDS_AUDIO
        terminal.note(f"Tasks that need their audio: {count} of {len(plan.tasks):,}, in {where}")


def _how_to_see(run: str, arguments: argparse.Namespace, gateway: GatewayClient) -> str:
    if arguments.gateway:
        return f"See the samples at {gateway.name}/ui#{urlencode({'run': run})}"
    words = ["earpiece", "ui", f"--run={run}" if run.startswith("-") else run]
    for name in STORE_FLAGS:
        if value := getattr(arguments, name):
            secret = name == "redis_url" and re.search("@|password", value)
            words += [f"--{name.replace('_', '-')}", "YOUR_URL" if secret else str(value)]
    return f"See the samples with: {shlex.join(words)}"
