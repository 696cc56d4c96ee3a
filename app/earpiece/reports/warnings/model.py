"""Warnings about one model's requests and samples."""

import json
import re
from collections.abc import Iterator

import numpy as np

from earpiece.reports.columns.requests import Profile
from earpiece.reports.columns.samples import Samples
from earpiece.reports.warnings.run import RunWarning
from earpiece.reports.wording import counted, have
from earpiece.routes import ROUTES
from earpiece.stats.arrays import Mask, ranks
from earpiece.wire.request.task_types import task_kind

_TRANSCRIPT_SCORE = re.compile(r"(?<![a-z])(?:[wc]er|bleu|chrf)(?![a-z])", re.IGNORECASE)
_FLAG_ADVICE = {"loop": "; a loop can hold most of a run's errors (guard: repair mends it)"}
_VALUES_SHOWN = 4


def about_model(samples: Samples) -> Iterator[RunWarning]:
    for flag, text in (*_about_replies(samples), *_about_counting(samples)):
        yield RunWarning(text, {"model": samples.model, "flag": flag})
    if mixed := _mixed_sampling(samples):
        text = f"{samples.model} was run with different sampling parameters, which its figures mix"
        yield RunWarning(f"{text}: {mixed}", {"model": samples.model})
    if tasks := samples.tasks_in_two_subsets:
        yield RunWarning(
            f"{have(tasks, 'task', samples.model)} been given more than one subset; a name that "
            "two subsets share is one task, so put the subset in the task's name"
        )
    if samples.unplaced_scores:
        cause = "a failed request has no repeat unless it is labelled"
        cause = "no imported row names the request" if samples.imported else cause
        text = f"{have(samples.unplaced_scores, 'score row', samples.model)} no sample to join"
        yield RunWarning(f"{text}, since {cause}")


def joined_blindly(samples: Samples) -> Mask:
    """The samples whose reply was joined from chunks, though the task may be a question."""
    joined = samples.where(
        lambda p: _joins_chat(p) and not (p.has_reference or task_kind(p.task_type))
    )
    for name, values in samples.scores.items():
        if _TRANSCRIPT_SCORE.search(name):
            joined &= np.isnan(values)
    return joined | samples.where(lambda p: _joins_chat(p) and task_kind(p.task_type) == "question")


def _joins_chat(profile: Profile) -> bool:
    routes = (ROUTES.get(name or "") for name in (profile.route, profile.upstream_route))
    return profile.joined and not any(route and route.is_form for route in routes)


def _about_replies(samples: Samples) -> Iterator[tuple[str, str]]:
    if tasks := samples.failed_tasks:
        text = f"{have(tasks, 'task', samples.model)} no successful request"
        yield "unanswered", f"{text}, and {'is' if tasks == 1 else 'are'} in no mean"
    reasons = sorted({str(p.finish_reason) for p in samples.profiles.values() if p.stopped})
    found = {
        "empty": (samples.where(lambda p: p.empty_reply), "an empty reply"),
        "length_cut": (
            samples.where(lambda p: p.length_cut),
            "a reply that was cut by the length limit (finish_reason: length)",
        ),
        "stopped": (
            samples.where(lambda p: p.stopped),
            "a reply that the upstream stopped, in whole or in part "
            f"(finish_reason: {', '.join(reasons)})",
        ),
        "joined_blindly": (
            joined_blindly(samples),
            "a reply joined from chunks, but no task_type that names a transcription or "
            "translation; a question gets one answer per chunk, so use long_audio: parts for it",
        ),
        "batched": (
            samples.where(lambda p: p.prompts),
            "a request with several prompts, whose tokens and latency are those of the whole batch"
            if samples.imported
            else "several prompts in one request; each such batch counts as one task, so send "
            "one prompt per request (batch_size=1), or import the harness's output",
        ),
    }
    for flag in sorted({flag for profile in samples.profiles.values() for flag in profile.flags}):
        what = f"a reply that is flagged as '{flag}'{_FLAG_ADVICE.get(flag, '')}"
        found[flag] = _flagged(samples, flag), what
    for flag, (chosen, what) in found.items():
        if count := int(np.count_nonzero(chosen)):
            yield flag, f"{have(count, 'sample', samples.model)} {what}"


def _flagged(samples: Samples, flag: str) -> Mask:
    return samples.where(lambda profile: flag in profile.flags)


def _about_counting(samples: Samples) -> Iterator[tuple[str, str]]:
    model, tasks = samples.model, len(samples.task_numbers)
    if len(samples) < tasks * len(samples.repeat_labels):
        fewest, most = samples.repeat_sizes.min(), samples.repeat_sizes.max()
        span = f"{fewest} to {most}" if fewest < most else f"only {most}"
        text = f"{model} has unequal repeats: they hold {span} of its {tasks} tasks"
        yield "incomplete", f"{text}, so their means cover different tasks"
    if (unused := samples.unused_answers) and samples.imported:
        yield (
            "unjoined",
            f"{have(unused, 'answer', model)} no imported row, and no part in any mean",
        )
    elif unused:
        text = f"{have(unused, 'answer', model)} been replaced by a later one"
        yield "replaced", f"{text} with the same task and repeat"
    if samples.without_request and len(samples.columns):
        text = f"{have(samples.without_request, 'sample', model)} scores that match no request"
        advice = "they count, without latency or tokens"
        advice = advice if samples.imported else "check their model, task and repeat"
        yield "no_request", f"{text} that succeeded; {advice}"


def _mixed_sampling(samples: Samples) -> str:
    """Names each parameter that differs. Further turns are left out: their max_tokens shrinks."""
    requests, rows = samples.columns, samples.asked.rows
    if not requests.sampling.used:
        return ""
    generated = samples.rows_where(lambda p: p.answered and not p.loglikelihood, rows)
    numbers = ranks(requests.sampling.values.take(rows)[generated].astype(np.int32) + 1)[0] - 1
    used: list[dict[str, float | str]] = [
        json.loads(requests.samplings[n]) if n >= 0 else {} for n in numbers[:1000].tolist()
    ]
    mixed = []
    for name in sorted({name for parameters in used for name in parameters}):
        given = {parameters.get(name, "unset") for parameters in used}
        values = [v if isinstance(v, str) else f"{v:g}" for v in sorted(given, key=_numbers_first)]
        if (more := len(values) - _VALUES_SHOWN) > 0:
            values[_VALUES_SHOWN:] = [counted(more, "other")]
        if len(values) > 1:
            mixed.append(f"{name} ({', '.join(values)})")
    return ", ".join(mixed)


def _numbers_first(value: float | str) -> tuple[bool, float | str]:
    return isinstance(value, str), value
