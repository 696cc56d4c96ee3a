"""Warnings about a run as a whole."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from earpiece.reports.bodies.counts import ProfileCounts, ablations
from earpiece.reports.bodies.headline import all_signatures
from earpiece.reports.columns.samples import Samples
from earpiece.reports.wording import counted, have


class RunWarning(NamedTuple):
    """A warning's code, its sentence, and the query of /samples that lists what it is about."""

    code: str
    text: str
    samples: Mapping[str, str | list[str]] = {}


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
