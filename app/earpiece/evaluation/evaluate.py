"""One evaluation from its options to its summary. It prints nothing: a `Listener` is told."""

import asyncio
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from time import gmtime, strftime

from earpiece.errors import UsageError
from earpiece.evaluation import resume
from earpiece.evaluation.ablation import NEEDS_AUDIO, listening_gains, save_tasks_that_need_audio
from earpiece.evaluation.datasets.locate import default_run_name
from earpiece.evaluation.datasets.read import Dataset, ReadOptions, read_dataset
from earpiece.evaluation.datasets.source import RESULTS
from earpiece.evaluation.gateway import GatewayClient, Refused, in_thread
from earpiece.evaluation.plan import Backend, RunPlan
from earpiece.evaluation.replies import Replies, began_in_first_format, open_replies
from earpiece.evaluation.runner import Runner
from earpiece.evaluation.sender import Body, Connection, connect
from earpiece.wire.body import Json


@dataclass(frozen=True)
class EvalOptions:
    """What to evaluate. Most are the flags of `earpiece eval` under the same names."""

    sources: list[str]
    models: list[str]
    reading: ReadOptions = field(default_factory=ReadOptions)
    parameters: Body = field(default_factory=dict)  # further fields of each request
    repeats: int = 1
    run: str | None = None
    output: Path | None = None
    judge: str | None = None
    ablate: str | None = None
    concurrency: int = 8
    dry_run: bool = False
    server_moved: bool = False
    wait: float = 0
    config: Path | None = None  # the settings that limit the download of clips
    shared_tasks: bool = False  # rest the summary on the tasks that all models have


class Listener:
    """Is told how an evaluation goes. This one ignores it all."""

    def dataset(self, dataset: Dataset) -> None: ...

    def note(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def progress(self, runner: Runner) -> AbstractContextManager[Callable[[], None]]:
        """Open while a run's samples are sent. What it gives is called after each."""
        return nullcontext(lambda: None)

    def summary(self, stats: Json) -> None:
        """Takes the body of /stats, with any `listening_gains` and `comparisons`."""


async def evaluate(
    options: EvalOptions, gateway: AbstractContextManager[GatewayClient], listener: Listener
) -> list[Runner]:
    """Returns the run and then any ablated twin of it, or nothing for a dry run.

    `gateway` is entered only once the data set and the output folders have passed their checks.
    """
    run = (options.run or "").strip() or default_run_name(options.sources[0])
    folder = options.output or _default_folder(run)
    reading = replace(options.reading, first_format=began_in_first_format(folder))
    dataset = await in_thread(read_dataset, options.sources, reading)
    listener.dataset(dataset)
    if reading.first_format:
        listener.note("This run keeps the task names, subsets and groups with which it began.")
    plans = _plans(run, folder, dataset, options)
    if options.dry_run:
        return []
    with ExitStack() as stack:
        saved = [stack.enter_context(open_replies(*entry)) for entry in plans.items()]
        client = stack.enter_context(gateway)
        async with connect(client) as connection:
            runners = await _prepare(saved, connection, options, listener)
            try:
                for runner in runners:
                    await _send(runner, connection, options.concurrency, listener)
                if saved[0].saved:
                    await _summarise(runners, client, options.shared_tasks, listener)
            except (asyncio.CancelledError, KeyboardInterrupt, UsageError):
                done = f"{sum(r.done for r in runners):,} of {sum(r.total for r in runners):,}"
                listener.note(f"Stopped with {done} samples done. The same command resumes.")
                raise
    return runners


def _default_folder(run: str) -> Path:
    return Path(RESULTS, re.sub(r"^\.|[/\\%\x00-\x1f]", lambda found: f"%{ord(found[0]):02X}", run))


def _plans(run: str, folder: Path, dataset: Dataset, options: EvalOptions) -> dict[Path, RunPlan]:
    """The run's plan and any ablated twin's, by their output folders."""
    plan = RunPlan(
        run,
        dataset.tasks,
        list(dict.fromkeys(options.models)),
        options.repeats,
        options.judge,
        options.parameters,
        seed_draws_rows=bool(options.reading.limit) and options.reading.seed is not None,
    )
    if not (kind := options.ablate):
        return {folder: plan}
    if all(task.method == "none" for task in plan.tasks):
        raise UsageError("--ablate compares scores, and these tasks are not scored.")
    twin = plan.ablated(kind)
    return {folder: plan, folder / kind if options.output else _default_folder(twin.run): twin}


async def _prepare(
    saved: list[Replies], connection: Connection, options: EvalOptions, listener: Listener
) -> list[Runner]:
    """Checks everything that can refuse the evaluation, and only then writes to the folders."""
    gateway = connection.gateway
    records = [await in_thread(resume.reconcile, replies, gateway) for replies in saved]
    # It has answered, so its address is right, and it is worth waiting for.
    gateway.patience, gateway.on_wait = options.wait, listener.warn
    backends = await resume.find_backends(saved[0].plan, connection)
    _check_flags(backends, options, listener)
    for replies, (answered, _) in zip(saved, records, strict=True):
        resume.adopt_servers(replies, backends, answered, have_moved=options.server_moved)
    runners = []
    for replies, (answered, lost) in zip(saved, records, strict=True):
        await in_thread(resume.drop_abandoned_models, replies, gateway)
        replies.begin()
        plan = replace(replies.plan, backends=backends)
        runners.append(runner := Runner(plan, replies, gateway, config=options.config))
        if lost:
            listener.warn(f"Saved replies that have no record are asked again: {lost:,}.")
        reused = (one for one in replies.answers if one.model in plan.models)
        if times := [answered[one.request_id].time for one in reused]:
            done = f"{runner.done:,} of {runner.total:,} samples are done"
            listener.note(f"Resuming: {done}. Their replies were made {_period(times)}.")
    if any(r.waiting for r in runners) and (reason := await in_thread(gateway.why_not_ready)):
        listener.warn(f"The gateway is not ready, so requests may wait. {reason}")
    return runners


def _check_flags(backends: dict[str, Backend], options: EvalOptions, listener: Listener) -> None:
    """A flag that some models cannot use is still obeyed if it has another use."""
    if unseeded := [model for model, backend in backends.items() if backend.drops_seed]:
        listener.warn(f"--seed only draws the rows for {', '.join(unseeded)}, which takes no seed.")
    transcribers = [model for model, backend in backends.items() if backend.drops_prompt]
    if options.reading.prompt and transcribers:
        fault = f"--prompt does not reach {', '.join(transcribers)}, which only transcribes."
        if set(transcribers) >= set(options.models):
            hint = """To hint at spellings, give --extra-body '{"prompt": "…"}'."""
            raise UsageError(f"{fault} Remove it. {hint}")
        listener.warn(fault)


def _period(times: list[float]) -> str:
    first, last = (strftime("%Y-%m-%d %H:%M UTC", gmtime(end(times))) for end in (min, max))
    return f"at {first}" if first == last else f"between {first} and {last}"


async def _send(
    runner: Runner, connection: Connection, concurrency: int, listener: Listener
) -> None:
    await connection.gateway.patiently(runner.post_plan)
    send = connection.sender(partial(resume.check_unchanged, runner.plan, connection))
    with listener.progress(runner) as on_change:
        await runner.run(send, concurrency, on_change)
    await connection.gateway.patiently(runner.post_results)


async def _summarise(
    runners: list[Runner], gateway: GatewayClient, shared_tasks: bool, listener: Listener
) -> None:
    plan, path = runners[0].plan, runners[0].replies.path
    twin = next((runner.plan for runner in runners[1:] if runner.done), None)
    listener.summary(await gateway.patiently(_stats, plan, twin, gateway, shared_tasks))
    listener.note(f"Replies: {path}")
    if twin:
        count = await gateway.patiently(
            save_tasks_that_need_audio, plan, twin, gateway, path.parent
        )
        where = path.with_name(NEEDS_AUDIO)
        listener.note(f"Tasks that need their audio: {count:,} of {len(plan.tasks):,}, in {where}")


def _stats(plan: RunPlan, twin: RunPlan | None, gateway: GatewayClient, shared: bool) -> Json:
    stats = gateway.stats(plan.run, shared=shared)
    if twin and (gains := list(listening_gains(plan, twin, gateway))):
        stats["listening_gains"] = gains
    # The first model against each of the others. The choice must not depend on the results.
    scored = {entry["agent_ref"]["name"] for entry in stats["agent_metrics"]}
    models = [model for model in plan.models if model in scored]
    for name in (entry["name"] for entry in stats["fields"] if entry.get("leads")):
        for other in models[1:]:
            with suppress(Refused):  # a model with no such score, of which the ranking warns
                found = gateway.compare(plan.run, field=name, model=models[0], other_model=other)
                stats.setdefault("comparisons", []).append(found)
    return stats
