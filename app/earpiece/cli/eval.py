"""`earpiece eval`: sends a data set several times, scores it, and prints the summary."""

import argparse
import re
import secrets
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlencode

from earpiece.cli.support import children, eval_flags, eval_output, terminal
from earpiece.cli.support.progress import print_failures, run_with_progress
from earpiece.cli.support.sources import STORE_FLAGS, named_gateway
from earpiece.errors import UsageError
from earpiece.evaluation.ablation import NEEDS_AUDIO, listening_gains, save_tasks_that_need_audio
from earpiece.evaluation.datasets.locate import default_run_name
from earpiece.evaluation.datasets.members import RESULTS
from earpiece.evaluation.datasets.read import read_dataset
from earpiece.evaluation.gateway import GatewayClient
from earpiece.evaluation.plan import RunPlan
from earpiece.evaluation.replies import Replies, open_replies
from earpiece.evaluation.resume import reconcile
from earpiece.evaluation.runner import Runner
from earpiece.evaluation.sender import http_sender
from earpiece.settings import load_settings

SERVE_FLAGS = (*STORE_FLAGS, "upstream", "provider")

add_arguments = eval_flags.add_eval_flags


def run(arguments: argparse.Namespace) -> int:
    children.exit_cleanly_on_signals()
    plans = _plans(arguments)
    if arguments.dry_run:
        return 0
    with ExitStack() as stack:
        saved = [stack.enter_context(open_replies(f, p.identity())) for f, p in plans.items()]
        gateway = stack.enter_context(_gateway(arguments))
        runners = [_prepare(p, r, gateway) for p, r in zip(plans.values(), saved, strict=True)]
        try:
            for runner in runners:
                sender = http_sender(gateway)
                run_with_progress(runner, sender, runner.plan.run, arguments.concurrency)
            if saved[0].saved:
                _report(runners, saved[0], gateway, arguments.format)
        except (KeyboardInterrupt, UsageError):
            done = f"{sum(r.done for r in runners):,} of {sum(r.total for r in runners):,}"
            terminal.note(f"Stopped with {done} samples done. The same command resumes.")
            raise
    for runner in (failed := [runner for runner in runners if runner.failures]):
        print_failures(runner)
    if failed:
        terminal.note("The same command tries these again, and only these.")
    terminal.note(_how_to_see(runners[0].plan.run, arguments, gateway))
    return 1 if failed else 0


def _plans(arguments: argparse.Namespace) -> dict[Path, RunPlan]:
    """The run, and with --ablate its twin, by the folders for their replies."""
    dataset = read_dataset(arguments.sources, eval_flags.read_options(arguments))
    eval_output.print_dataset(dataset)
    name = (arguments.run or "").strip() or default_run_name(arguments.sources[0])
    models = list(dict.fromkeys(arguments.model))
    parameters = eval_flags.request_parameters(arguments)
    plan = RunPlan(name, dataset.tasks, models, arguments.repeats, arguments.judge, parameters)
    plans = {arguments.output or _default_folder(name): plan}
    if kind := arguments.ablate:
        if not plan.scorers():
            raise UsageError("--ablate compares scores, and these tasks are not scored.")
        twin = plan.ablated(kind)
        plans[arguments.output / kind if arguments.output else _default_folder(twin.run)] = twin
    return plans


def _default_folder(run: str) -> Path:
    return Path(RESULTS, re.sub(r"^\.|[/\\%\x00-\x1f]", lambda found: f"%{ord(found[0]):02X}", run))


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


def _report(runners: list[Runner], replies: Replies, gateway: GatewayClient, form: str) -> None:
    plan = runners[0].plan
    twin = next((runner.plan for runner in runners[1:] if runner.done), None)
    gains = list(listening_gains(plan, twin, gateway)) if twin else []
    eval_output.print_summary(plan, replies, gateway, gains, form)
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
