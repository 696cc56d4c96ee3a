"""The warnings of /stats: each says why a summary could mislead."""

from collections.abc import Iterator, Mapping

import numpy as np

from earpiece.reports.columns.run import NO_ROW, RunColumns, Trait
from earpiece.reports.columns.samples import Samples

PARTIAL = "partial view: Redis is down, so records that only Redis holds may be missing"

_FLAGGED = {
    Trait.EMPTY: "an empty reply",
    Trait.LENGTH_CUT: "a reply that was cut by the length limit (finish_reason: length)",
    Trait.JOINED_BLINDLY: "a reply joined from chunks, but no task_type or reference; joining is "
    "right only for transcription and translation (for a question, use long_audio: parts)",
}


def about_run(columns: RunColumns, changes: Mapping[str, int]) -> Iterator[str]:
    if columns.unreadable:
        yield f"{_have(columns.unreadable, 'stored item')} a form that this release cannot read"
    if lost := int(np.count_nonzero(columns.scores.task.values < 0)):
        yield f"{_have(lost, 'score row')} a request_id that matches no request in this run"
    dropped = [
        f"{change.removeprefix('dropped:')} ({_count(count, 'request')})"
        for change, count in changes.items()
        if change.startswith("dropped:")
    ]
    if dropped:
        yield f"parameters were dropped, so the model never saw them: {', '.join(dropped)}"
    if over := changes.get("unchecked:over_limit"):
        yield f"{_have(over, 'request')} audio over the model's limit; it may have heard only part"


def about_model(samples: Samples, run_has_requests: bool) -> Iterator[str]:
    of = f" of {samples.model}"
    if tasks := samples.failed_tasks:
        verb = "is" if tasks == 1 else "are"
        yield f"{_have(tasks, 'task', of)} no successful request, and {verb} in no mean"
    for trait, what in _FLAGGED.items():
        if count := samples.count(trait):
            yield f"{_have(count, 'sample', of)} {what}"
    if len(samples) < len(samples.task_numbers) * len(samples.repeat_labels):
        yield _unequal_repeats(samples)
    if samples.replaced:
        yield (
            f"{_have(samples.replaced, 'answer', of)} been replaced by a later one with the same "
            "task and repeat"
        )
    if run_has_requests and (count := int(np.count_nonzero(samples.row == NO_ROW))):
        yield (
            f"{_have(count, 'sample', of)} scores that match no request that succeeded; check "
            "their model, task and repeat"
        )
    if samples.unplaced_scores:
        yield (
            f"{_have(samples.unplaced_scores, 'score row', of)} no sample to join, since a failed "
            "request has no repeat unless it is labelled"
        )


def _unequal_repeats(samples: Samples) -> str:
    fewest, most = samples.repeat_sizes.min(), samples.repeat_sizes.max()
    span = f"{fewest} to {most}" if fewest < most else f"only {most}"
    return (
        f"{samples.model} has unequal repeats: they hold {span} of its "
        f"{len(samples.task_numbers)} tasks, so their means cover different tasks"
    )


def about_comparison(found: Mapping[str, float], unpaired: int) -> Iterator[str]:
    if unpaired:
        yield f"{_have(unpaired, 'task')} a value on one side only, and no part in the comparison"
    if found["tasks"] < 2:
        yield "an interval and a p-value need at least 2 tasks that both sides have"
    elif found.get("se") == 0 and found.get("difference"):
        yield "each task differs by the same amount, so the interval and p-value show no noise"


def _count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _have(count: int, noun: str, owner: str = "") -> str:
    return f"{_count(count, noun)}{owner} {'has' if count == 1 else 'have'}"
