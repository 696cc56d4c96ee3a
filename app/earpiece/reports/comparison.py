"""The body of /stats/compare."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from earpiece.errors import BadRequest
from earpiece.reports.cache import CachedRun
from earpiece.reports.columns.fields import CORPUS, MEASURES, Directions
from earpiece.reports.counts import ablations
from earpiece.reports.headline import how_written, lower_is_better, ordered_fields
from earpiece.reports.metrics import figures, has_value
from earpiece.reports.pairs import CLEAR, Pairs, Shared, differ, pair_up
from earpiece.reports.warnings import about_signatures
from earpiece.reports.wording import RunWarning, about_gaps, counted, have, listed, number
from earpiece.stats.arrays import ranks
from earpiece.stats.corpus import corpus_figure
from earpiece.stats.intervals import difference, estimate, holm

_WORD_RATES = ("wer", "wer_whisper")


def comparison(
    run: CachedRun,
    model: str | None,
    other: CachedRun,
    other_model: str | None,
    field: str | None,
    subset: str | None = None,
    different_audio: bool = False,
    steps: tuple[int | None, int | None] = (None, None),
) -> dict[str, Any]:
    pairs = pair_up(run, model, other, other_model, subset, different_audio, steps)
    is_chosen = bool(field)
    field = field or _headline(pairs, [] if subset else [run, other], run.stated)
    a, b, shared = pairs.a, pairs.b, pairs.pair(field)
    lower = lower_is_better(field, [a, b], run.stated)
    found = {
        "run": run.name,
        "model": a.model,
        "other_run": other.name,
        "other_model": b.model,
        "field": field,
        **how_written(field, [a, b]),
        **({"subset": subset} if subset else {}),
        **_steps(pairs),
        **({} if lower is None else {"lower_is_better": lower}),
        "ablated": list(ablations(a.profile_counts)),
        "other_ablated": list(ablations(b.profile_counts)),
        **_figures(shared),
    }
    found["caveats"] = [*_other_settings(pairs, shared), *_by_subsets(pairs, shared, found)]
    warnings = about_gaps(run.gaps + other.gaps)
    if any(field.removeprefix(CORPUS) in side.signatures for side in (a, b)):
        warnings += about_signatures([a, b])
    unpaired = list(_about_pairs(pairs, shared, found))
    found["clear"] = found.get("p_value", 1) < CLEAR
    found["incomplete"] = [
        *(warning.text for warning in about_gaps(run.gaps + other.gaps)),
        *_unreadable([run] if other.name == run.name else [run, other]),
        *_lacking(pairs, found, is_chosen),
        *(warning.text for warning in unpaired if warning.code != "too_few_pairs"),
    ]
    warnings += [*_disagreement(pairs, field), *unpaired]
    return {**found, "verdict": _verdict(found), **listed(warnings)}


def _steps(pairs: Pairs) -> dict[str, int]:
    """Of each side that stands at one step."""
    sides = zip(("step", "other_step"), pairs.sides, strict=True)
    return {
        key: int(one.steps[0]) for key, one in sides if len(one.steps) == 1 and one.steps[0] >= 0
    }


def _headline(pairs: Pairs, runs: list[CachedRun], stated: Directions) -> str:
    """The figure that leads in the runs or, if a side lacks it, the next one."""
    models = [one for run in runs for one in run.samples().by_model.values() if len(one)]
    for field in ordered_fields(models or pairs.sides, stated):
        if field not in MEASURES and all(has_value(side, field).any() for side in pairs.sides):
            return field
    shared = ", ".join(field for field in figures(pairs.a) if field in figures(pairs.b))
    raise BadRequest(f"Give field: both sides have {shared or 'none'}.", param="field")


def _figures(shared: Shared) -> dict[str, Any]:
    if not shared.tallies:
        return {"tasks": 0}
    a, b = shared.tallies.values()
    gap = difference(a, b, shared.groups)
    found: dict[str, Any] = {"tasks": gap.tasks}
    if shared.groups is not None:
        found["groups"] = gap.units
    if math.isfinite(gap.value):
        found |= {"difference": gap.value, "mean": estimate(a).value}
        found["other_mean"] = estimate(b).value
    if interval := gap.interval():
        found |= {**interval, "p_value": gap.p_value}
    return found


def _other_settings(pairs: Pairs, shared: Shared) -> Iterator[str]:
    """What else may have caused a difference. An ablation shows in the sides' names."""
    a, b = pairs.a, pairs.b
    named = [
        f"{name} ({a.settings.get(name, 'not set')} against {b.settings.get(name, 'not set')})"
        for name in sorted({*a.settings, *b.settings} - {"ablate"})
        if a.settings.get(name) != b.settings.get(name)
    ]
    in_a, in_b = (own[shared.tasks] for own in pairs.own)
    if prompts := int(differ(a.task_prompts[in_a], b.task_prompts[in_b]).sum()):
        named.append(f"the prompt of {counted(prompts, 'task')}")
    if named:
        yield f"The sides also differ in {', '.join(named)}."


def _by_subsets(pairs: Pairs, shared: Shared, found: dict[str, Any]) -> Iterator[str]:
    """The table gives each subset the same weight, which can put the other side ahead."""
    subsets = pairs.a.task_subsets[pairs.own[0][shared.tasks]]
    distinct, subset = ranks(subsets[subsets >= 0])
    if len(distinct) < 2 or "difference" not in found:
        return
    a, b = (
        corpus_figure(np.array([np.bincount(subset, row) for row in counts.astype(float)]))
        for counts in (tally.counts[:, subsets >= 0] for tally in shared.tallies.values())
    )
    if (gap := float(np.mean(a - b))) * found["difference"] < 0:
        yield (
            "That is over all tasks together. In the average of the subsets, the difference has "
            f"the other sign: {number(gap)}."
        )


def _disagreement(pairs: Pairs, field: str) -> Iterator[RunWarning]:
    """Warns if the normaliser decides the winner, by the asked figure or by the corpus figure."""
    if field.removeprefix(CORPUS) not in _WORD_RATES:
        return
    for kind in [CORPUS] if field.startswith(CORPUS) else ["", CORPUS]:
        with suppress(BadRequest):  # a side has only one of the two rates
            ours, whispers = (_gap(pairs.pair(kind + rate)) for rate in _WORD_RATES)
            if ours * whispers < 0:
                yield RunWarning(
                    "rates_disagree",
                    f"the two word error rates disagree on the winner: the difference is "
                    f"{number(ours)} in {kind}wer, but {number(whispers)} in {kind}wer_whisper. "
                    "The sides differ in how they write numbers, spellings, accents or fillers",
                )
                return


def _gap(shared: Shared) -> float:
    return difference(shared.tallies[0], shared.tallies[1]).value if shared.tallies else 0


def _about_pairs(pairs: Pairs, shared: Shared, found: dict[str, Any]) -> Iterator[RunWarning]:
    both = shared.has.all(axis=0)
    for code, cause, tasks in (
        ("one_side_only", "a value on one side only", shared.has[0] != shared.has[1]),
        ("different_tasks", "another right answer on each side", pairs.other_answer & both),
        ("different_audio", "other audio on each side", pairs.other_audio & both),
    ):
        if count := int(tasks.sum()):
            yield RunWarning(code, f"{have(count, 'task')} {cause}, and no part in the comparison")
    unit = "groups" if "groups" in found else "tasks"
    if found[unit] < 2:
        text = f"an interval and a p-value need at least 2 {unit} that both sides have"
        yield RunWarning("too_few_pairs", text)


def _unreadable(runs: list[CachedRun]) -> Iterator[str]:
    if count := sum(run.columns.unreadable for run in runs):
        yield f"{counted(count, 'stored record')} cannot be read"


def _lacking(pairs: Pairs, found: dict[str, Any], is_chosen: bool) -> Iterator[str]:
    """The samples that are in no figure. If the field is chosen, other scorers' may be."""
    field = found["field"]
    for name, side in zip(side_names(found), pairs.sides, strict=True):
        fates, scored = side.fates(), has_value(side, field)
        if fates["failed"]:
            yield f"{counted(fates['failed'], 'sample')} of {name} could not be run"
        if fates["unsent"]:
            yield f"{have(fates['unsent'], 'sample', name)} not been sent"
        has_field = np.isin(side.task, side.task[scored])
        otherwise = np.zeros(len(side), bool)
        for other in set(figures(side)) - set(MEASURES) if not scored.all() else ():
            otherwise |= has_value(side, other) & ~has_field
        if count := int(np.sum(~scored & ~otherwise)):
            yield f"{have(count, 'sample', name)} no {field}"
        if otherwise.any() and not is_chosen:
            some = have(int(otherwise.sum()), "sample", name)
            yield f"{some} other scores than {field}: give the field, or a subset"


def side_names(found: dict[str, Any]) -> list[str]:
    names = []
    for side in ("", "other_"):
        name = found[f"{side}model"]
        if f"{side}step" in found:
            name += f" at step {found[f'{side}step']}"
        if found["run"] != found["other_run"]:
            name += f" in {found[f'{side}run']}"
        kinds = found.get(f"{side}ablated")
        names.append(f"{name} (ablated: {', '.join(kinds)})" if kinds else name)
    return names


def read_together(comparisons: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Several answers of /stats/compare, with their verdicts after Holm's correction."""
    p_values = [found.get("p_value", math.nan) for found in comparisons]
    if sum(map(math.isfinite, p_values)) < 2:
        return comparisons
    corrected = [
        {**found, "p_value_holm": p, "clear": p < CLEAR} if "p_value" in found else found
        for found, p in zip(comparisons, holm(p_values), strict=True)
    ]
    return [{**found, "verdict": _verdict(found)} for found in corrected]


def _verdict(found: dict[str, Any]) -> str:
    return " ".join([_finding(found), *found["caveats"]])


def _finding(found: dict[str, Any]) -> str:
    (a, b), field = side_names(found), found["field"]
    if "p_value" not in found:
        return f"Too few shared tasks to compare {field} of {a} and {b}."
    low, high, p = number(found["ci_low_95"]), number(found["ci_high_95"]), found["p_value"]
    evidence = f"95% interval {low} to {high}, p = {p:.2g}"
    if "p_value_holm" in found:
        evidence += f", or {(p := found['p_value_holm']):.2g} after Holm's correction"
    if p >= CLEAR:
        return f"No clear difference in {field} between {a} and {b} ({evidence})."
    side, gap = "higher" if found["difference"] > 0 else "lower", number(abs(found["difference"]))
    return f"{field} is {side} for {a} than for {b}, by {gap} ({evidence})."
