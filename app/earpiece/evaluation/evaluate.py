"""One evaluation from its options to its summary. It prints nothing: a `Listener` is told."""

import asyncio
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import gmtime, strftime

from earpiece.errors import UsageError
from earpiece.evaluation import live, notes, provenance, resume
from earpiece.evaluation.ablation import NEEDS_AUDIO, listening_gains, save_tasks_that_need_audio
from earpiece.evaluation.datasets.read import Dataset, read_datasets
from earpiece.evaluation.datasets.source import RESULTS
from earpiece.evaluation.gateway import GatewayClient, Refused, in_thread
from earpiece.evaluation.plan import Backend, RunPlan
from earpiece.evaluation.replies import (
    SUITE_FILE,
    TABLE_FILE,
    Replies,
    began_in_first_format,
    open_replies,
    write_json,
)
from earpiece.evaluation.runner import Runner
from earpiece.evaluation.sender import Connection, connect
from earpiece.evaluation.suite import Suite
from earpiece.wire.body import Json, as_dict


@dataclass(frozen=True)
class EvalOptions:
    """What to evaluate, and how. Most are the flags of `earpiece eval` under the same names."""

    suite: Suite  # as `with_flags` gives it
    output: Path | None = None
    concurrency: int = 8
    dry_run: bool = False
    server_moved: bool = False
    wait: float = 0
    config: Path | None = None  # the settings that limit the download of clips
    shared_tasks: bool = False  # rest the summary on the tasks that all models have
    replaced: Sequence[str] = ()  # how flags have changed a suite that a run wrote


class Listener:
    """Is told how an evaluation goes. This one ignores it all."""

    def dataset(self, dataset: Dataset) -> None: ...

    def note(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def progress(self, runner: Runner) -> AbstractContextManager[Callable[[], None]]:
        """Open while a run's samples are sent. What it gives is called after each."""
        return nullcontext(lambda: None)

    def summary(self, stats: Json, table: Json) -> None:
        """Takes /stats, with any `listening_gains` and `comparisons`, and /stats/table."""


async def evaluate(
    options: EvalOptions, gateway: AbstractContextManager[GatewayClient], listener: Listener
) -> list[Runner]:
    """Returns the run and then its ablated and perturbed twins, or nothing for a dry run.

    `gateway` is entered only once the data sets and the output folders have passed their checks.
    """
    suite = options.suite
    folder = options.output or _default_folder(str(suite.run))
    first_format, parameters = began_in_first_format(folder), suite.parameters()
    dataset = await in_thread(read_datasets, suite.wanted(first_format=first_format))
    listener.dataset(dataset)
    if first_format:
        listener.note("This run keeps the task names, subsets and groups with which it began.")
    plan = RunPlan(
        str(suite.run),
        dataset.tasks,
        suite.models,
        suite.repeats,
        suite.judge,
        parameters,
        seed_draws_rows=suite.seed is not None and any(s.limit for s in (suite, *suite.datasets)),
        data=await in_thread(provenance.describe_data, dataset.tasks),
        live=bool(suite.live),
    )
    if plan.live:
        await in_thread(live.check_plan, plan)
    plans = {folder: plan} | _twins(plan, options)
    _tell_differences(options.replaced, listener)
    _compare_with_suite(provenance.made_with(plan.data), suite, listener)
    if options.dry_run:
        return []
    with ExitStack() as stack:
        saved = [stack.enter_context(open_replies(*entry)) for entry in plans.items()]
        for replies in saved:
            provenance.earlier_record(replies.folder)
        client = stack.enter_context(gateway)
        async with connect(client) as connection:
            runners = await _prepare(saved, connection, options, listener)
            try:
                for runner in runners:
                    await _send(runner, connection, options, listener)
                _compare_with_suite({"replies": _names(runners[0].replies)}, suite, listener)
                if len(saved[0]):
                    await _summarise(runners, client, options, listener)
            except (asyncio.CancelledError, KeyboardInterrupt, UsageError):
                done = f"{sum(r.done for r in runners):,} of {sum(r.total for r in runners):,}"
                listener.note(f"Stopped with {done} samples done. The same command resumes.")
                raise
    return runners


def _default_folder(run: str) -> Path:
    return Path(RESULTS, re.sub(r"^\.|[/\\%\x00-\x1f]", lambda found: f"%{ord(found[0]):02X}", run))


def _twins(plan: RunPlan, options: EvalOptions) -> dict[Path, RunPlan]:
    """The same run on ablated and on perturbed audio, by their output folders."""
    suite, twins = options.suite, []
    if suite.ablate:
        if all(facts["scorers"] == ["none"] for facts in plan.data.values()):
            raise UsageError("--ablate compares scores, and these tasks are not scored.")
        twins.append(plan.twin("ablate", suite.ablate))
    twins += [plan.twin("perturb", kind) for kind in suite.perturb]
    if not (output := options.output):
        return {_default_folder(twin.run): twin for twin in twins}
    return {output / twin.run.removeprefix(f"{plan.run}-"): twin for twin in twins}


def _compare_with_suite(found: Json, suite: Suite, listener: Listener) -> None:
    _tell_differences(provenance.differences(suite.made_with, found), listener)


def _tell_differences(differences: Iterable[str], listener: Listener) -> None:
    for difference in differences:
        listener.warn(f"This run differs from the suite's: {difference}.")


def _facts(plan: RunPlan) -> Json:
    return {model: dict(backend.facts) for model, backend in plan.backends.items()}


def _names(replies: Replies) -> Json:
    """What each model's replies call it, and their `system_fingerprint`s."""
    return {
        model: {field: sorted(values) for field, values in fields.items()}
        for model, fields in replies.names.items()
    }


def _write_suite(runner: Runner, suite: Suite) -> None:
    """Describes all that the folder holds, which may be more than this command asked for."""
    plan, replies = runner.plan, runner.replies
    record = provenance.earlier_record(replies.folder) if replies.resumed else {}
    facts = as_dict(record.get("models")) | _facts(plan)
    record.pop("rescored", None)
    record |= provenance.made_with(plan.data)
    record["models"] = {m: facts[m] for m in facts if m in replies.repeats or m == plan.judge}
    record["replies"] = _names(replies)
    own: Json = {"models": list(replies.repeats), "repeats": max(replies.repeats.values())}
    if plan.run != suite.run:
        changed = {
            name: plan.options[name] for name in ("ablate", "perturb") if name in plan.options
        }
        options = as_dict(suite.extra_body.get("earpiece")) | changed
        own |= {"run": plan.run, "ablate": None, "perturb": []}
        own["extra_body"] = suite.extra_body | {"earpiece": options}
    provenance.write_suite(replies.folder, suite.model_copy(update=own), record)


async def _prepare(
    saved: list[Replies], connection: Connection, options: EvalOptions, listener: Listener
) -> list[Runner]:
    """Checks everything that can refuse the evaluation, and only then writes to the folders."""
    gateway = connection.gateway
    records = [await in_thread(resume.reconcile, replies, gateway) for replies in saved]
    # It has answered, so its address is right, and it is worth waiting for.
    gateway.patience, gateway.on_wait = options.wait, listener.warn
    backends = await resume.find_backends(saved[0].plan, connection)
    _check_flags(backends, options.suite, listener)
    for replies, kept in zip(saved, records, strict=True):
        resume.adopt_servers(replies, backends, kept, have_moved=options.server_moved)
    runners = []
    for replies, kept in zip(saved, records, strict=True):
        await in_thread(resume.drop_abandoned_models, replies, gateway)
        await in_thread(resume.rename_subsets, replies, gateway)
        if replies.is_rescored:
            listener.note("The rescored replies get this command's scorers back.")
        replies.begin()
        plan = replace(replies.plan, backends=backends)
        runners.append(runner := Runner(plan, replies, gateway, config=options.config))
        _write_suite(runner, options.suite)
        if kept.lost:
            listener.warn(f"Saved replies that have no record are asked again: {kept.lost:,}.")
        if kept.period:
            done = f"{runner.done:,} of {runner.total:,} samples are done"
            listener.note(f"Resuming: {done}. Their replies were made {_period(kept.period)}.")
    _compare_with_suite({"models": _facts(runners[0].plan)}, options.suite, listener)
    is_waiting = any(runner.done < runner.total for runner in runners)
    if is_waiting and (reason := await in_thread(gateway.why_not_ready)):
        listener.warn(f"The gateway is not ready, so requests may wait. {reason}")
    return runners


def _check_flags(backends: dict[str, Backend], suite: Suite, listener: Listener) -> None:
    """A flag that some models cannot use is still obeyed if it has another use."""
    if unseeded := [model for model, backend in backends.items() if backend.drops_seed]:
        listener.warn(f"--seed only draws the rows for {', '.join(unseeded)}, which takes no seed.")
    transcribers = [model for model, backend in backends.items() if backend.drops_prompt]
    if transcribers and any(section.prompt for section in (suite, *suite.datasets)):
        fault = f"--prompt does not reach {', '.join(transcribers)}, which only transcribes."
        if set(transcribers) >= set(suite.models):
            hint = """To hint at spellings, give --extra-body '{"prompt": "…"}'."""
            raise UsageError(f"{fault} Remove it. {hint}")
        listener.warn(fault)


def _period(times: tuple[float, float]) -> str:
    first, last = (strftime("%Y-%m-%d %H:%M UTC", gmtime(time)) for time in times)
    return f"at {first}" if first == last else f"between {first} and {last}"


async def _send(
    runner: Runner, connection: Connection, options: EvalOptions, listener: Listener
) -> None:
    plan, gateway = runner.plan, connection.gateway
    await gateway.patiently(runner.post_plan)
    await gateway.patiently(notes.keep_tasks, plan, gateway)
    check = partial(resume.check_unchanged, plan, connection)
    send = connection.sender(check, live.ask_live if plan.live else None)
    try:
        with listener.progress(runner) as on_change:
            await runner.run(send, options.concurrency, on_change)
    finally:
        with suppress(UsageError):  # the folder has them too
            await in_thread(notes.keep_failures, plan, runner.failures, gateway)
    _write_suite(runner, options.suite)
    await gateway.patiently(runner.post_results)


async def _summarise(
    runners: list[Runner], gateway: GatewayClient, options: EvalOptions, listener: Listener
) -> None:
    plan, folder = runners[0].plan, runners[0].replies.folder
    twin = runners[1].plan if options.suite.ablate and runners[1].done else None
    tables = []
    for runner in (runner for runner in runners if len(runner.replies)):
        tables.append(await gateway.patiently(gateway.table, runner.plan.run))
        write_json(runner.replies.folder / TABLE_FILE, tables[-1])
    stats = await gateway.patiently(_stats, plan, twin, gateway, options.shared_tasks)
    listener.summary(stats, tables[0])
    for line in live.describe_delays(stats) if plan.live else ():
        listener.note(line)
    listener.note(f"Replies: {runners[0].replies.path}")
    listener.note(f"Its settings, to repeat it with --suite: {folder / SUITE_FILE}")
    if twin:
        count = await gateway.patiently(save_tasks_that_need_audio, plan, twin, gateway, folder)
        where = folder / NEEDS_AUDIO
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
