"""`earpiece eval`: sends a data set several times, scores it, and prints the summary."""

import argparse
import asyncio
import re
import secrets
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import gmtime, strftime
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
from earpiece.evaluation.plan import Backend, RunPlan
from earpiece.evaluation.replies import Replies, open_replies
from earpiece.evaluation.resume import adopt_servers, drop_abandoned_models, reconcile
from earpiece.evaluation.runner import Runner
from earpiece.evaluation.sender import connect, http_sender
from earpiece.evaluation.servers import check_unchanged, find_backends
from earpiece.settings import load_settings

SERVE_FLAGS = (*STORE_FLAGS, "upstream", "provider")

add_arguments = eval_flags.add_eval_flags


def run(arguments: argparse.Namespace) -> int:
    children.exit_cleanly_on_signals()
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
    dataset = read_dataset(arguments.sources, eval_flags.read_options(arguments))
    eval_output.print_dataset(dataset)
    plan = RunPlan(
        (arguments.run or "").strip() or default_run_name(arguments.sources[0]),
        dataset.tasks,
        list(dict.fromkeys(arguments.model)),
        arguments.repeats,
        arguments.judge,
        eval_flags.request_parameters(arguments),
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
