"""Lines up the tasks of several models, so that their figures rest on the same ones."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from earpiece.errors import BadRequest, NotFound, did_you_mean
from earpiece.reports.bodies.headline import all_signatures, figures, has_value
from earpiece.reports.bodies.metrics import tally_of
from earpiece.reports.cache import CachedRun
from earpiece.reports.columns.arrays import NameIndex
from earpiece.reports.columns.fields import CORPUS
from earpiece.reports.columns.samples import Samples
from earpiece.reports.wording import counted
from earpiece.stats.arrays import Ints, Mask, ranks
from earpiece.stats.intervals import NO_GROUP, Tally

_NO_SETTING = re.compile(r"\|?(?:version|nrefs):[^|]*\|?")  # parts of sacreBLEU's signature


class Shared(NamedTuple):
    """One field on the tasks that the sides share."""

    tallies: dict[int, Tally]  # by side, with a column for each of `tasks`
    tasks: Ints  # their places in the lineup
    groups: Ints | None
    has: list[Mask]  # for each side, the lineup's tasks for which it has a value


class Lineup:
    """All the tasks of several sides, in one order.

    Two sides have the same task if its key is the same, and its audio and right answer too where
    both are known. By default the sides are of one run, whose numbers are the keys and groups.
    """

    def __init__(
        self,
        sides: Sequence[Samples],
        different_audio: bool = False,
        keys: Sequence[Ints] | None = None,
        groups: Sequence[Ints | None] | None = None,
    ) -> None:
        self.sides = sides
        keys = keys or [side.task_ids for side in sides]
        distinct, places = ranks(np.concatenate(keys))
        self.size = len(distinct)
        self.places = np.split(places, np.cumsum([len(own) for own in keys[:-1]], dtype=int))
        # For each side and task: the task's place in that side, and its digests.
        self.own = [self._spread(n, np.arange(len(own))) for n, own in enumerate(keys)]
        self.answers = [self._spread(n, side.task_reference) for n, side in enumerate(sides)]
        self.audio = [self._spread(n, side.task_audio) for n, side in enumerate(sides)]
        if different_audio:
            self.audio = [np.zeros_like(digests) for digests in self.audio]
        self._groups: Ints | None = None
        for n, labels in enumerate(groups or [side.task_groups for side in sides]):
            if labels is not None:  # one side's labels are enough
                known = np.full(self.size, NO_GROUP) if self._groups is None else self._groups
                self._groups = np.where(known < 0, self._spread(n, labels + 1) - 1, known)

    def _spread(self, side: int, values: NDArray[Any]) -> NDArray[Any]:
        spread = np.zeros(self.size, values.dtype)
        spread[self.places[side]] = values
        return spread

    def in_conflict(self) -> Mask:
        """The tasks whose audio or right answer is not the same for all sides."""
        found = np.zeros(self.size, bool)
        for digests in map(np.array, (self.audio, self.answers)):
            found |= differ(digests, digests.max(axis=0)).any(axis=0)
        return found

    def share(self, field: str) -> Shared:
        """A side that shares no task with the others has no tally, and takes none from them."""
        tallies = {
            n: tally_of(side, field)
            for n, side in enumerate(self.sides)
            if len(side) and field in figures(side)
        }
        has = [
            self._spread(n, tallies[n].has) if n in tallies else np.zeros(self.size, bool)
            for n in range(len(self.sides))
        ]
        members, common = self._members(field, tallies, has)
        order = self.places[min(members, default=0)]  # that of arrival, the same from any store
        tasks = order[common[order]]
        chosen = {n: tallies[n].at(self.own[n][tasks]) for n in sorted(members)}
        if len(chosen) > 1 and not any(tally.is_mean for tally in chosen.values()):
            chosen = self._weighed_alike(chosen, field, tasks)
        return Shared(chosen, tasks, None if self._groups is None else self._groups[tasks], has)

    def _members(
        self, field: str, tallies: dict[int, Tally], has: list[Mask]
    ) -> tuple[list[int], Mask]:
        """The sides that can stand side by side, those with the most tasks first."""
        order = sorted((n for n in tallies if has[n].any()), key=lambda n: -int(has[n].sum()))
        for start, first in enumerate(order):
            members, common = [first], has[first]
            audio, answers = self.audio[first], self.answers[first]
            for n in order[start + 1 :]:
                both = common & has[n]
                both &= ~(differ(audio, self.audio[n]) | differ(answers, self.answers[n]))
                if both.any() and self._scored_alike(field, tallies, first, n):
                    members, common = [*members, n], both
                    audio = np.maximum(audio, self.audio[n])
                    answers = np.maximum(answers, self.answers[n])
            if len(members) > 1 or len(order) == 1:
                return members, common
        return [], np.zeros(self.size, bool)

    def _scored_alike(self, field: str, tallies: dict[int, Tally], *two: int) -> bool:
        """By the same formula and, as far as sacreBLEU's signatures tell, the same settings."""
        signatures = (self.sides[n].signatures.get(field.removeprefix(CORPUS), []) for n in two)
        ours, theirs = ({_NO_SETTING.sub("", text) for text in own} for own in signatures)
        is_same_formula = len(tallies[two[0]].counts) == len(tallies[two[1]].counts)
        return is_same_formula and not (ours and theirs and ours.isdisjoint(theirs))

    def _weighed_alike(
        self, tallies: dict[int, Tally], field: str, tasks: Ints
    ) -> dict[int, Tally]:
        """A corpus figure sums over repeats, so a side could gain by repeating its easy tasks."""
        if all(len(self.sides[n].repeat_labels) == 1 for n in tallies):
            return tallies
        repeats = {}
        for n in tallies:
            ones = np.where(has_value(self.sides[n], field), 1.0, np.nan)
            repeats[n] = self.sides[n].sum_by_task(ones[None])[0][0, self.own[n][tasks]]
        least = np.min(list(repeats.values()), axis=0)
        weights = {n: least / own * (own.sum() / least.sum()) for n, own in repeats.items()}
        return {n: replace(own, counts=own.counts * weights[n]) for n, own in tallies.items()}


def differ(digests: Ints, others: Ints) -> Mask:
    """Where both are known, and are not the same."""
    found: Mask = (digests != others) & (digests > 0) & (others > 0)
    return found


class Pairs(Lineup):
    """The tasks of two models, in one run or in two."""

    def __init__(
        self, run: CachedRun, a: Samples, other: CachedRun, b: Samples, different_audio: bool
    ) -> None:
        self.a, self.b = a, b
        sides = run, a, other, b
        super().__init__([a, b], different_audio, _keys(*sides), _groups(*sides))
        self.other_answer = differ(*self.answers)
        self.other_audio = differ(*self.audio) & ~self.other_answer
        self._refuse_unrelated()

    def _refuse_unrelated(self) -> None:
        """If most tasks differ, the few that do not are no fair sample."""
        named_alike = sum(map(len, self.places)) - self.size
        answers, audio = int(self.other_answer.sum()), int(self.other_audio.sum())
        if 2 * (answers + audio) <= named_alike:
            return
        start = f"The two sides name {counted(named_alike, 'task')} alike, but"
        if answers >= audio:
            message = f"{start} the right answer differs in {answers}. They are other tasks."
            raise BadRequest(message, code="different_tasks")
        raise BadRequest(
            f"{start} the audio differs in {audio}. If it is meant to, as with clean and noisy "
            "copies, give --different-audio (in a URL, different_audio=true).",
            param="different_audio",
            code="different_audio",
        )

    def pair(self, field: str) -> Shared:
        """As `share`, but it has tallies for both sides or for neither."""
        for side in self.sides:
            if field not in figures(side):
                hint = did_you_mean(field, figures(side))
                message = f"The model {side.model!r} has no field {field!r}.{hint}"
                raise BadRequest(message, param="field")
        if len((shared := self.share(field)).tallies) == 2:
            return shared
        if (shared.has[0] & shared.has[1] & ~self.other_answer & ~self.other_audio).any():
            signatures = all_signatures(self.sides).get(field.removeprefix(CORPUS), [])
            settings = f" Their settings: {'; '.join(signatures)}." if signatures else ""
            message = f"The two sides' {field!r} are not of the same kind. Score them alike."
            raise BadRequest(message + settings, param="field")
        return shared._replace(tallies={}, tasks=shared.tasks[:0])


def _digests(names: NameIndex, numbers: Ints) -> Ints:
    """Unlike the names' numbers, these are the same in every run. No name gives 0."""
    found = np.zeros(len(numbers), np.uint64)
    found[numbers >= 0] = names.digests_of(numbers[numbers >= 0])
    return found


def _keys(run: CachedRun, a: Samples, other: CachedRun, b: Samples) -> list[Ints]:
    """A task's subset and name. The name is enough beside a side with no subsets, if unique."""
    sides = (run.columns, a), (other.columns, b)
    names = [_digests(columns.tasks, side.task_numbers) for columns, side in sides]
    if any((side.task_subsets < 0).all() for side in (a, b)) and all(
        (side.task_subsets < 0).all() or len(np.unique(own)) == len(own)
        for side, own in zip((a, b), names, strict=True)
    ):
        return names
    subsets = [_digests(columns.subsets, side.task_subsets) for columns, side in sides]
    return [name + subset * np.uint64(3) for name, subset in zip(names, subsets, strict=True)]


def _groups(run: CachedRun, a: Samples, other: CachedRun, b: Samples) -> list[Ints | None]:
    """Each side's groups, numbered alike."""
    digests = [
        None if side.task_groups is None else _digests(own.columns.groups, side.task_groups)
        for own, side in ((run, a), (other, b))
    ]
    labelled = [own for own in digests if own is not None]
    known = np.unique(np.concatenate([np.zeros(1, np.uint64), *labelled]))
    return [None if own is None else np.searchsorted(known, own) - 1 for own in digests]


def pair_up(
    run: CachedRun,
    model: str | None,
    other: CachedRun,
    other_model: str | None,
    subset: str | None = None,
    different_audio: bool = False,
) -> Pairs:
    """A model may be left out if its run has only one. So may `other_model`, if it is `model`."""
    a = _side(run, model, "model", subset)
    if other_model is None and a.model in other.samples().by_model:
        other_model = a.model
    return Pairs(run, a, other, _side(other, other_model, "other_model", subset), different_audio)


def _side(run: CachedRun, model: str | None, param: str, subset: str | None) -> Samples:
    if model is None:
        known = list(run.samples().by_model)
        if len(known) != 1:
            names = ", ".join(map(repr, known)) or "none"
            raise BadRequest(f"Give {param}: the run {run.name!r} has {names}.", param=param)
        model = known[0]
    samples = run.model(model, param)
    if subset is None:
        return samples
    parts, subsets = dict(samples.by_subset()), run.columns.subsets
    if (part := parts.get(subsets.number_of(subset))) is None:
        hint = did_you_mean(subset, [subsets[number] for number in parts])
        raise NotFound(f"The model {model!r} has no subset {subset!r}.{hint}", param="subset")
    return part
