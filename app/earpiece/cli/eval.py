"""`earpiece eval`: sends a data set several times, scores it, and prints the summary."""

import argparse
import json
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from earpiece.cli.support import children, terminal
from earpiece.cli.support.progress import print_failures, run_with_progress
from earpiece.cli.support.report import add_format_argument, print_report
from earpiece.cli.support.sources import STORE_FLAGS, add_source_arguments, named_gateway
from earpiece.cli.support.summary import summary_report
from earpiece.errors import UsageError
from earpiece.evaluation.datasets.manifest import read_manifest
from earpiece.evaluation.gateway import GatewayClient, Refused
from earpiece.evaluation.plan import RunPlan
from earpiece.evaluation.replies import Replies, open_replies
from earpiece.evaluation.resume import reconcile
from earpiece.evaluation.runner import Runner
from earpiece.evaluation.sender import http_sender
from earpiece.evaluation.tasks import DEFAULT_PROMPT, Method
from earpiece.settings import LongAudio, load_settings

SERVE_FLAGS = (*STORE_FLAGS, "upstream", "provider")
RESULTS = Path("earpiece-results")
SCORED_FIELD = {"wer": "wer", "exact": "exact_match", "judge": "judge"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("manifest", type=Path, metavar="MANIFEST", help="JSON Lines or CSV")
    add("--model", action="append", required=True, help="give it again for each further model")
    add("--repeats", type=_positive, default=1, metavar="K", help="default: %(default)s")
    add("--run", metavar="NAME", help="default: the manifest's name")
    add("--output", type=Path, metavar="DIR", help=f"for the replies (default: {RESULTS}/NAME)")
    add("--score", choices=get_args(Method), help="default: wer for 'text', else exact")
    add("--judge", metavar="MODEL", help="score by this model's verdict")
    add("--concurrency", type=_positive, default=8, metavar="N", help="default: %(default)s")
    add_format_argument(parser)
    add = parser.add_argument_group("each request").add_argument
    add("--prompt", default=DEFAULT_PROMPT, help="for rows that have none (default: %(default)s)")
    add("--temperature", type=float)
    add("--max-tokens", type=_positive, metavar="N")
    add("--seed", type=int, help="repeat r is sent SEED + r")
    add("--long-audio", choices=get_args(LongAudio), help="'parts' suits questions")
    add("--extra-body", type=_extra_body, default={}, metavar="JSON", help="further fields")
    own = add_source_arguments(parser)
    own.add_argument("--upstream", metavar="URL", help="the model's server")
    own.add_argument("--provider", metavar="NAME", help="its kind")


def run(arguments: argparse.Namespace) -> int:
    children.exit_cleanly_on_signals()
    plan = _plan(arguments)
    folder = arguments.output or RESULTS / _folder_name(plan.run)
    with open_replies(folder, plan.identity()) as replies, _gateway(arguments) as gateway:
        runner = _prepare(plan, replies, gateway)
        try:
            run_with_progress(runner, http_sender(gateway), plan.run, arguments.concurrency)
            if replies.saved:
                _print_summary(plan, replies, gateway, arguments.format)
                terminal.note(f"Replies: {replies.path}")
        except (KeyboardInterrupt, UsageError):
            done = f"{runner.done:,} of {runner.total:,}"
            terminal.note(f"Stopped with {done} samples done. The same command resumes.")
            raise
    if runner.failures:
        print_failures(runner)
        terminal.note("The same command tries these again, and only these.")
    return 1 if runner.failures else 0


def _plan(arguments: argparse.Namespace) -> RunPlan:
    method: Method | None = arguments.score
    if arguments.judge and not method:
        method = "judge"
    if (method == "judge") != bool(arguments.judge):
        raise UsageError("--score judge and --judge MODEL go together.")
    manifest = read_manifest(arguments.manifest, method, arguments.prompt)
    for warning in manifest.warnings:
        terminal.warn(warning)
    parameters = dict(arguments.extra_body)
    for name in ("temperature", "max_tokens", "seed"):
        if (value := getattr(arguments, name)) is not None:
            parameters[name] = value
    if arguments.long_audio:
        options = parameters.get("earpiece", {})
        parameters["earpiece"] = {**options, "long_audio": arguments.long_audio}
    name = (arguments.run or "").strip() or arguments.manifest.stem
    models = list(dict.fromkeys(arguments.model))
    return RunPlan(name, manifest.tasks, models, arguments.repeats, arguments.judge, parameters)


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


def _prepare(plan: RunPlan, replies: Replies, gateway: GatewayClient) -> Runner:
    if lost := reconcile(plan.run, replies, gateway):
        terminal.warn(f"Saved replies that the gateway has no record of are asked again: {lost:,}.")
    runner = Runner(plan, replies, gateway)
    if runner.done:
        terminal.note(f"Resuming: {runner.done:,} of {runner.total:,} samples are done.")
    if runner.waiting and (reason := gateway.why_not_ready()):
        terminal.warn(f"The gateway is not ready, so requests may wait. {reason}")
    return runner


def _print_summary(plan: RunPlan, replies: Replies, gateway: GatewayClient, form: str) -> None:
    stats = gateway.stats(plan.run)
    questions = {task.name for task in plan.tasks if task.method == "exact"}
    asked = (saved for saved in replies.saved.values() if saved.task in questions)
    if joined := sum("chunks" in saved.reply.get("earpiece", {}) for saved in asked):
        stats["warnings"].append(
            f"replies to a question that were joined from one answer per chunk: {joined:,}; "
            "use --long-audio parts"
        )
    report = summary_report(stats)
    remarks = [*report.remarks, *_comparisons(plan, gateway)]
    print_report(replace(report, remarks=remarks), form)


def _comparisons(plan: RunPlan, gateway: GatewayClient) -> Iterator[str]:
    """The first model against each of the others."""
    methods = {task.method for task in plan.tasks}
    for field in (field for method, field in SCORED_FIELD.items() if method in methods):
        for other in plan.models[1:]:
            sides = {"model": plan.models[0], "other_model": other}
            with suppress(Refused):  # a model with no sample, of which the summary warns
                yield gateway.compare(plan.run, field=field, **sides)["verdict"]


def _folder_name(run: str) -> str:
    return re.sub(r"^\.|[/\\%\x00-\x1f]", lambda found: f"%{ord(found[0]):02X}", run)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("must be a whole number, 1 or more")
    return int(text)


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
