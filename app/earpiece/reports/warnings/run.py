"""Warnings about a run as a whole."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from earpiece.reports.bodies.counts import ProfileCounts, ablations
from earpiece.reports.bodies.headline import all_signatures
from earpiece.reports.columns.samples import Samples
from earpiece.reports.wording import counted, have


class RunWarning(NamedTuple):
    """A warning's sentence, and the query of /samples that lists what it is about."""

    text: str
    samples: Mapping[str, str | list[str]] = {}


def about_storage(unreadable: int, lost_scores: int) -> Iterator[RunWarning]:
    if unreadable:
        yield RunWarning(f"{have(unreadable, 'stored item')} a form that this release cannot read")
    if lost_scores:
        text = f"{have(lost_scores, 'score row')} a request_id that matches no request in this run"
        yield RunWarning(text)


def about_changes(changes: Mapping[str, int]) -> Iterator[RunWarning]:
    dropped = [
        f"{change.removeprefix('dropped:')} ({counted(count, 'request')})"
        for change, count in changes.items()
        if change.startswith("dropped:")
    ]
    if dropped:
        text = f"parameters were dropped, so the model never saw them: {', '.join(dropped)}"
        yield RunWarning(text, {"change": "dropped:"})
    if over := changes.get("unchecked:over_limit"):
        text = f"{have(over, 'request')} audio over the model's limit; it may have heard only part"
        yield RunWarning(text, {"change": "unchecked:over_limit"})


def about_ablation(profiles: ProfileCounts) -> Iterator[RunWarning]:
    if kinds := ablations(profiles):
        text = f"ablated: {have(sum(kinds.values()), 'request')} {' or '.join(kinds)} in place of"
        if real := sum(n for p, n in profiles if p.answered and p.with_audio and not p.ablate):
            text += f" the audio, and {have(real, 'request')} the real audio; use a run for each"
        else:
            text += " the audio, so the scores show what is possible without listening"
        yield RunWarning(text, {"change": "ablated:"})


def about_signatures(models: Collection[Samples]) -> Iterator[RunWarning]:
    for field, signatures in all_signatures(models).items():
        if len(signatures) > 1:
            yield RunWarning(
                f"{field} was scored with different settings, which its figures mix: "
                f"{'; '.join(signatures)}. Give each its own subset"
            )
