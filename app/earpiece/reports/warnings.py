"""The warnings of /stats: about a run, a model's samples, and what its scores rest on."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from earpiece.records import Intent
from earpiece.reports.columns.arrays import NameIndex
from earpiece.reports.columns.fields import CORPUS
from earpiece.reports.columns.identity import shown
from earpiece.reports.columns.requests import Profile
from earpiece.reports.columns.samples import Samples
from earpiece.reports.counts import ProfileCounts, ablations
from earpiece.reports.metrics import all_signatures
from earpiece.reports.wording import RunWarning, counted, have, number
from earpiece.routes import ROUTES
from earpiece.stats.arrays import Mask
from earpiece.stats.corpus import RATIO
from earpiece.wire.request.intent import intent_of_type

_TRANSCRIPT_SCORE = re.compile(r"(?<![a-z])(?:[wc]er|bleu|chrf)(?![a-z])", re.IGNORECASE)
_FLAG_ADVICE = {
    "loop": "; a loop can hold most of a run's errors (guard: repair mends it)",
    "empty_chunk": ": a chunk with sound came back with no text",
}
_VALUES_SHOWN = 4
_MOST_NAMED = 10
_FEWEST_ERRORS = 10  # in a nearly perfect run, any slip is a large share


def about_storage(unreadable: int, lost_scores: int) -> Iterator[RunWarning]:
    if unreadable:
        text = f"{have(unreadable, 'stored item')} a form that this release cannot read"
        yield RunWarning("unreadable", text)
    if lost_scores:
        text = f"{have(lost_scores, 'score row')} a request_id that matches no request in this run"
        yield RunWarning("lost_scores", text)


def about_changes(changes: Mapping[str, int]) -> Iterator[RunWarning]:
    dropped = [
        f"{change.removeprefix('dropped:')} ({counted(count, 'request')})"
        for change, count in changes.items()
        if change.startswith("dropped:")
    ]
    if dropped:
        text = f"parameters were dropped, so the model never saw them: {', '.join(dropped)}"
        yield RunWarning("dropped", text, {"change": "dropped:"})
    if over := changes.get("unchecked:over_limit"):
        text = f"{have(over, 'request')} audio over the model's limit; it may have heard only part"
        yield RunWarning("over_limit", text, {"change": "unchecked:over_limit"})


def about_ablation(profiles: ProfileCounts) -> Iterator[RunWarning]:
    if kinds := ablations(profiles):
        text = f"ablated: {have(sum(kinds.values()), 'request')} {' or '.join(kinds)} in place of"
        if real := sum(n for p, n in profiles if p.answered and p.with_audio and not p.ablate):
            text += (
                f" the audio, and {have(real, 'request')} the real audio; each has its own figures"
            )
        else:
            text += " the audio, so the scores show what is possible without listening"
        yield RunWarning("ablated", text, {"change": "ablated:"})


def about_settings(models: Collection[Samples]) -> Iterator[RunWarning]:
    entries = defaultdict(list)
    for samples in models:
        entries[samples.base_model].append(samples.model)
    for model, names in entries.items():
        if len(names) > 1:
            text = f"{model} ran under several settings, and each has its own figures"
            yield RunWarning("settings", f"{text}: {'; '.join(names)}", {"model": model})


def about_signatures(models: Collection[Samples]) -> Iterator[RunWarning]:
    for field, signatures in all_signatures(models).items():
        if len(signatures) > 1:
            yield RunWarning(
                "signatures",
                f"{field} was scored with different settings, which its figures mix: "
                f"{'; '.join(signatures)}. Give each its own subset",
            )


def about_model(samples: Samples) -> Iterator[RunWarning]:
    """Most codes are also the `flag` of /samples that lists what the warning is about."""
    for code, text in (*_about_fates(samples), *_about_replies(samples), *_about_counting(samples)):
        yield RunWarning(code, text, {"model": samples.model, "flag": code})
    if mixed := _mixed_sampling(samples):
        text = f"the tasks of {samples.model} were run with different sampling parameters"
        yield RunWarning("mixed_sampling", f"{text}: {mixed}", {"model": samples.model})
    if samples.unplaced_scores:
        text = f"{have(samples.unplaced_scores, 'score row', samples.model)} no sample to join"
        yield RunWarning("unplaced_scores", f"{text}, and no part in any mean")


def joined_without_intent(samples: Samples) -> Mask:
    """The samples whose reply was joined from chunks, though it may answer a question."""
    unknown = samples.where(lambda p: _joins_chat(p) and not (_intent(p) or p.has_reference))
    for name, values in samples.scores.items():
        if _TRANSCRIPT_SCORE.search(name):
            unknown &= np.isnan(values)
    return unknown | samples.where(lambda p: _joins_chat(p) and _intent(p) == "answer")


def _intent(profile: Profile) -> Intent | None:
    return profile.intent or intent_of_type(profile.task_type)


def _joins_chat(profile: Profile) -> bool:
    routes = (ROUTES.get(name or "") for name in (profile.route, profile.upstream_route))
    return profile.joined and not any(route and route.intent for route in routes)


def _about_fates(samples: Samples) -> Iterator[tuple[str, str]]:
    fates, model = samples.fates(), samples.model
    if fates["refused"]:
        yield (
            "refused",
            f"{have(fates['refused'], 'sample', model)} been refused, which counts as wrong",
        )
    lacking = {"could not be run": fates["failed"], "not sent": fates["unsent"]}
    if parts := [f"{count} {what}" for what, count in lacking.items() if count]:
        text = f"{model} is incomplete: its figures lack {sum(lacking.values())} of its"
        yield "unanswered", f"{text} {counted(fates['planned'], 'sample')} ({', '.join(parts)})"
    if uncounted := int(np.count_nonzero(samples.where(lambda p: p.unscored))):
        text = f"{have(uncounted, 'sample', model)} a reference but no error counts"
        yield "uncounted", f"{text}, since the gateway stopped before it had counted them"


def _about_replies(samples: Samples) -> Iterator[tuple[str, str]]:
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
            joined_without_intent(samples),
            "a reply joined from chunks, but no sign of asking for a transcript or a translation; "
            "a question gets one answer per chunk, so use long_audio: parts for it",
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
    if len(samples) + len(samples.absent.task) < tasks * len(samples.repeat_labels):
        fewest, most = samples.repeat_sizes.min(), samples.repeat_sizes.max()
        span = f"{fewest} to {most}" if fewest < most else f"only {most}"
        text = f"{model} has unequal repeats: they hold {span} of its {tasks} tasks"
        yield "incomplete", f"{text}, so their means cover different tasks"
    if shared := _task_count(samples, samples.shares_label):
        text = f"{have(shared, 'task', model)} a label that was sent with several clips or"
        yield "shared_label", f"{text} references; each counts as a task of its own"
    if reworded := _task_count(samples, samples.reworded):
        text = f"{have(reworded, 'task', model)} been asked with several prompts"
        yield "reworded", f"{text}, whose answers count as its repeats"
    if (unused := len(samples.unused_answers)) and samples.imported:
        yield (
            "unjoined",
            f"{have(unused, 'answer', model)} no imported row, and no part in any mean",
        )
    elif unused:
        text = f"{have(unused, 'answer', model)} been replaced by a later one"
        yield "replaced", f"{text} with the same task and repeat"
    if len(samples.columns) and (alone := int(np.sum(~samples.replied & ~samples.refused))):
        text = f"{have(alone, 'sample', model)} scores that match no request"
        advice = "they count, without latency or tokens"
        advice = advice if samples.imported else "check their model, task and repeat"
        yield "no_request", f"{text} that succeeded; {advice}"


def _mixed_sampling(samples: Samples) -> str:
    """Names each parameter that differs."""
    used = samples.all_settings
    mixed = []
    for name in sorted({name for parameters in used for name in parameters}):
        given = {parameters.get(name, "unset") for parameters in used}
        values = [shown(v) for v in sorted(given, key=_numbers_first)]
        if (more := len(values) - _VALUES_SHOWN) > 0:
            values[_VALUES_SHOWN:] = [counted(more, "other")]
        if len(values) > 1:
            mixed.append(f"{name} ({', '.join(values)})")
    return ", ".join(mixed)


def _numbers_first(value: float | str) -> tuple[bool, float | str]:
    return isinstance(value, str), value


def about_scores(samples: Samples, rate: str | None, tasks: NameIndex) -> Iterator[RunWarning]:
    """`rate` is the built-in error rate to look at. The others would only repeat its warning."""
    yield from _missing_scores(samples)
    for field in samples.corpus_fields:
        if field == rate or field in samples.scores:
            yield from _about_corpus(samples, field, tasks)


def _missing_scores(samples: Samples) -> Iterator[RunWarning]:
    fields = defaultdict(list)
    for field in samples.scores:
        if field not in samples.rates and np.isnan(values := samples.values(field)).any():
            counts = samples.counts(field)[0] if field in samples.posted_counts else values
            has = ~np.isnan(counts) | ~np.isnan(values)
            # Scores that match no request at all have a warning of their own.
            if not len(samples.columns) or (has & samples.replied).any():
                fields[_task_count(samples, has | samples.refused)].append(field)
    total = len(samples.task_numbers)
    for count, names in fields.items():
        if count < total:
            verb = "has" if count == 1 else "have"
            text = f"only {count} of the {total} tasks of {samples.model} {verb}"
            where = {"model": samples.model, "flag": "unscored", "field": names[0]}
            text += f" {', '.join(names)}; the rest are not in that mean"
            yield RunWarning("missing_scores", text, where)


def _task_count(samples: Samples, chosen: Mask) -> int:
    return int(np.count_nonzero(samples.tasks_with(chosen)))


def _about_corpus(samples: Samples, field: str, names: NameIndex) -> Iterator[RunWarning]:
    counts = samples.counts(field)
    posted = samples.scores.get(field)
    if posted is not None and (plain := int(np.sum(np.isnan(counts[0]) & ~np.isnan(posted)))):
        text = f"{have(plain, 'sample', samples.model)} {field} as a plain number"
        yield RunWarning("plain_number", f"{text}, without the counts that {CORPUS}{field} needs")
    if len(counts) != RATIO:
        return
    (errors, length), has = samples.sum_by_task(counts)
    total, whole, tasks = errors.sum(), length.sum(), int(has.sum())
    large = np.flatnonzero(errors >= max(_FEWEST_ERRORS, total / 40))
    large = large[errors[large] * whole > 2 * total * length[large]]  # and not just long
    worst = large[np.argsort(-errors[large], kind="stable")][: min(_MOST_NAMED, tasks // 4)]
    held, rest = errors[worst].sum(), whole - length[worst].sum()
    if held > total / 2 and rest > 0:
        named = [names[task] for task in samples.task_numbers[worst]]
        yield RunWarning(
            "few_tasks",
            f"{counted(len(worst), 'task')} of the {tasks} of {samples.model} "
            f"{'holds' if len(worst) == 1 else 'hold'} most of the errors ({held / total:.0%}): "
            f"{', '.join(named)}. {CORPUS}{field} is {number(total / whole)}, and "
            f"{number((total - held) / rest)} for the other tasks; its interval may be too narrow",
            {"model": samples.model, "task": named, "sort": f"-{field}"},
        )
