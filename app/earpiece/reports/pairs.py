"""Lines up the tasks of several models, so that their figures rest on the same ones."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from earpiece.errors import BadRequest, NotFound, did_you_mean
from earpiece.reports.cache import CachedRun
from earpiece.reports.columns.fields import CORPUS
from earpiece.reports.columns.samples import Samples
from earpiece.reports.metrics import all_signatures, figures, has_value, tally_of
from earpiece.reports.steps import at_steps
from earpiece.reports.wording import counted
from earpiece.stats.arrays import Floats, Ints, Mask, ranks
from earpiece.stats.corpus import corpus_figure
from earpiece.stats.intervals import NO_GROUP, Tally, difference

CLEAR = 0.05  # a difference is clear if its p-value is below this
_NO_SETTING = re.compile(r"\|?(?:version|nrefs):[^|]*\|?")  # parts of sacreBLEU's signature


class Shared(NamedTuple):
    """One field on the tasks that the sides share."""

    tallies: dict[int, Tally]  # by side, with a column for each of `tasks`
    tasks: Ints  # their places in the lineup
    groups: Ints | None
    has: Mask  # by side and task of the lineup, whether it has a value
    unranked: Mapping[int, str] = {}  # the sides that have values but no tally, and the code of why

    @property
    def is_narrowed(self) -> bool:
        """Whether a side with a tally has further tasks."""
        return any(self.has[n].sum() > len(self.tasks) for n in self.tallies)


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
        self.sides, self._different_audio = sides, different_audio
        keys = keys or _keys_in_run(sides)
        distinct, places = ranks(np.concatenate(keys))
        self.size = len(distinct)
        ends = np.cumsum([len(own) for own in keys[:-1]], dtype=int)
        self.places = np.split(places.astype(np.intp), ends)
        self.present = self._by_side([np.ones(len(own), bool) for own in keys])
        self._labels = groups

    def _by_side(self, values: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Puts each side's values in a row, in the lineup's order. Tasks that it lacks get 0."""
        table = np.zeros((len(self.sides), self.size), np.result_type(*{v.dtype for v in values}))
        for row, places, own in zip(table, self.places, values, strict=True):
            row[places] = own
        return table

    @cached_property
    def own(self) -> Ints:
        """By side and task, the task's place in that side."""
        return self._by_side([np.arange(len(places), dtype=np.int32) for places in self.places])

    @cached_property
    def answers(self) -> Ints:
        return self._by_side([side.task_reference for side in self.sides])

    @cached_property
    def audio(self) -> Ints:
        if self._different_audio:
            return np.zeros_like(self.answers)
        return self._by_side([side.task_audio for side in self.sides])

    @cached_property
    def _groups(self) -> Ints | None:
        """Each task's group. One side's labels are enough, and the first side's win."""
        sides = zip(self.places, self._labels or [s.task_groups for s in self.sides], strict=True)
        if not (labelled := [(places, labels) for places, labels in sides if labels is not None]):
            return None
        groups = np.full(self.size, NO_GROUP)
        for places, labels in reversed(labelled):
            groups[places[labels >= 0]] = labels[labels >= 0]
        return groups

    def in_conflict(self) -> Mask:
        """The tasks whose audio or right answer is not the same for all sides."""
        audio, answers = (differ(own, own.max(axis=0)) for own in (self.audio, self.answers))
        return np.asarray((audio | answers).any(axis=0))

    def having(self, field: str, among: Mask | None = None) -> Mask:
        """By side and task, whether it has a value. Only those `among` are looked at."""
        found = (self.present if among is None else among).copy()
        for row, places, side in zip(found, self.places, self.sides, strict=True):
            if row.any():
                row[places[~side.tasks_with(has_value(side, field))]] = False
        return found

    def tallies(self, field: str) -> dict[int, Tally]:
        """By side, on all its own tasks."""
        sides = enumerate(self.sides)
        return {n: tally_of(s, field) for n, s in sides if len(s) and field in figures(s)}

    def _tasks_of(self, tallies: dict[int, Tally]) -> Mask:
        has = np.zeros_like(self.present)
        for n, tally in tallies.items():
            has[n, self.places[n]] = tally.has
        return has

    def pair_gaps(self, tallies: dict[int, Tally]) -> Floats:
        """For each two sides, the first's figure less the second's, on the tasks that both have."""
        has, found = self._tasks_of(tallies).astype(float), np.full((len(self.sides),) * 2, np.nan)
        with np.errstate(all="ignore"):
            for n, tally in tallies.items():
                counts = np.zeros((len(tally.counts), self.size))
                counts[:, self.places[n]] = np.where(tally.has, tally.counts, 0)
                found[n] = corpus_figure(counts @ has.T)
            gaps = found - found.T
        return np.where((has @ has.T > 0) & np.isfinite(gaps), gaps, np.nan)

    def share(self, field: str, short: Collection[str] = ()) -> Shared:
        """The field on the tasks that the sides share.

        Three kinds of side may take no task from the others, and get no tally if they would: the
        `short` models, one that has under half of the tasks, and one whose tasks alone would
        reverse a clear difference.
        """
        tallies = self.tallies(field)
        has = self._tasks_of(tallies)
        sizes = has.sum(axis=1).tolist()
        barred = {n: "too_few_tasks" for n in tallies if self.sides[n].model in short}
        order = sorted((n for n in tallies if sizes[n]), key=lambda n: (n in barred, -sizes[n]))
        while True:
            members, common, unranked = self._members(field, tallies, has, order, barred)
            shared = self._on_tasks(field, {n: tallies[n] for n in sorted(members)}, common, has)
            suspects = [n for n in members[2:] if n not in barred]
            if not (suspects and shared.is_narrowed and self._reverses(field, tallies, shared)):
                return shared._replace(unranked=unranked)
            barred[suspects[-1]] = "would_reverse"

    def _members(
        self,
        field: str,
        tallies: dict[int, Tally],
        has: Mask,
        order: list[int],
        barred: Mapping[int, str],
    ) -> tuple[list[int], Mask, dict[int, str]]:
        """The sides that can stand side by side, their tasks, and why the others cannot."""
        for start, first in enumerate(order):
            members, common, kept_out = [first], has[first], {}
            audio, answers = self.audio[first], self.answers[first]
            for n in order[start + 1 :]:
                both = common & has[n]
                both &= ~(differ(audio, self.audio[n]) | differ(answers, self.answers[n]))
                if not (both.any() and self._scored_alike(field, tallies, first, n)):
                    continue
                is_short = 2 * has[n].sum() < has[first].sum()
                if (is_short or n in barred) and (both != common).any():
                    kept_out[n] = barred.get(n, "too_few_tasks")
                    continue
                members, common = [*members, n], both
                audio = np.maximum(audio, self.audio[n])
                answers = np.maximum(answers, self.answers[n])
            if len(members) > 1 or kept_out or len(order) == 1:
                break
        else:
            members, common, kept_out = [], np.zeros(self.size, bool), {}
        unranked = {n: kept_out.get(n, "no_shared_tasks") for n in order if n not in members}
        return members, common, unranked

    def _on_tasks(self, field: str, tallies: dict[int, Tally], common: Mask, has: Mask) -> Shared:
        order = self.places[min(tallies, default=0)]  # that of arrival, the same from any store
        tasks = order[common[order]]
        chosen = {n: tally.at(self.own[n][tasks]) for n, tally in tallies.items()}
        if len(chosen) > 1 and not any(tally.is_mean for tally in chosen.values()):
            chosen = self._weighed_alike(chosen, field, tasks)
        return Shared(chosen, tasks, None if self._groups is None else self._groups[tasks], has)

    def _reverses(self, field: str, tallies: dict[int, Tally], shared: Shared) -> bool:
        """Whether two sides change places on the shared tasks, where either difference is clear."""
        values = np.full(len(self.sides), np.nan)
        with np.errstate(all="ignore"):
            for n, tally in shared.tallies.items():
                values[n] = corpus_figure(tally.counts.sum(axis=1, keepdims=True))[0]
            swapped = np.triu((values[:, None] - values) * self.pair_gaps(tallies) < 0)
        for a, b in np.argwhere(swapped).tolist():
            two = {a: tallies[a], b: tallies[b]}
            pair = self._on_tasks(field, two, shared.has[a] & shared.has[b], shared.has)
            gaps = (
                difference(own.tallies[a], own.tallies[b], own.groups) for own in (pair, shared)
            )
            if any(gap.p_value < CLEAR for gap in gaps):
                return True
        return False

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


def _by_step(sides: Sequence[Samples]) -> bool:
    """Whether a task pairs only with the same step. Sides that each have one pair across them."""
    return any(len(side.steps) > 1 for side in sides)


def _keys_in_run(sides: Sequence[Samples]) -> list[Ints]:
    if _by_step(sides) or not any(side.tasks.has_steps for side in sides):
        return [side.task_ids for side in sides]
    return [s.tasks.unstepped(s.task_ids).astype(np.uint64) + s.task_variants for s in sides]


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
        """The field on all the tasks that both have. If there are none, it has no tallies."""
        for side in self.sides:
            if field not in figures(side):
                hint = did_you_mean(field, figures(side))
                message = f"The model {side.model!r} has no field {field!r}.{hint}"
                raise BadRequest(message, param="field")
        tallies = self.tallies(field)
        has = self._tasks_of(tallies)
        common = has.all(axis=0) & ~self.other_answer & ~self.other_audio
        if common.any() and not self._scored_alike(field, tallies, 0, 1):
            signatures = all_signatures(self.sides).get(field.removeprefix(CORPUS), [])
            settings = f" Their settings: {'; '.join(signatures)}." if signatures else ""
            message = f"The two sides' {field!r} are not of the same kind. Score them alike."
            raise BadRequest(message + settings, param="field")
        return self._on_tasks(field, tallies if common.any() else {}, common, has)


def _keys(run: CachedRun, a: Samples, other: CachedRun, b: Samples) -> list[Ints]:
    """A task's subset and name. The name is enough beside a side with no subsets, if unique."""
    sides = (run.columns, a), (other.columns, b)
    names: list[Ints] = [
        own.tasks.digests_of(side.task_numbers) + side.task_variants for own, side in sides
    ]
    if _by_step([a, b]):
        names = [own + s.task_steps.astype(np.uint64) for own, s in zip(names, (a, b), strict=True)]
    if any((side.task_subsets < 0).all() for side in (a, b)) and all(
        (side.task_subsets < 0).all() or len(np.unique(own)) == len(own)
        for side, own in zip((a, b), names, strict=True)
    ):
        return names
    subsets = [columns.subsets.digests_of(side.task_subsets) for columns, side in sides]
    return [name + subset * np.uint64(3) for name, subset in zip(names, subsets, strict=True)]


def _groups(run: CachedRun, a: Samples, other: CachedRun, b: Samples) -> list[Ints | None]:
    """Each side's groups, numbered alike."""
    digests = [_group_digests(run, a), _group_digests(other, b)]
    labelled = [own for own in digests if own is not None]
    known = np.unique(np.concatenate([np.zeros(1, np.uint64), *labelled]))
    return [None if own is None else np.searchsorted(known, own) - 1 for own in digests]


def _group_digests(run: CachedRun, side: Samples) -> Ints | None:
    """The steps of a task with no group are known by the task's name and subset."""
    if (groups := side.task_groups) is None:
        return None
    columns, is_named = run.columns, groups < side.tasks.group_count
    own = columns.tasks.digests_of(side.task_numbers) + columns.subsets.digests_of(
        side.task_subsets
    )
    own[is_named] = columns.groups.digests_of(groups[is_named])
    return own


def pair_up(
    run: CachedRun,
    model: str | None,
    other: CachedRun,
    other_model: str | None,
    subset: str | None = None,
    different_audio: bool = False,
    steps: tuple[int | None, int | None] = (None, None),
) -> Pairs:
    """A model may be left out if its run has only one. So may `other_model`, if it is `model`."""
    a = side_of(run, model, "model", subset)
    if other_model is None and a.model in other.samples().by_model:
        other_model = a.model
    b = side_of(other, other_model, "other_model", subset)
    a, b = at_steps(a, b, *steps, is_same_model=run.name == other.name and a.model == b.model)
    return Pairs(run, a, other, b, different_audio)


def side_of(run: CachedRun, model: str | None, param: str, subset: str | None) -> Samples:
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
