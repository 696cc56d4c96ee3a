"""The body of /stats/compare."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.json import encode

from earpiece.errors import BadRequest
from earpiece.reports.bodies.counts import ablations
from earpiece.reports.bodies.headline import LEADING_SCORES, ordered_fields
from earpiece.reports.bodies.pairs import Pairs, pair_up
from earpiece.reports.cache import CachedRun, RunCache
from earpiece.reports.columns.fields import CORPUS
from earpiece.reports.columns.samples import Samples
from earpiece.reports.query import Query
from earpiece.reports.warnings.run import about_signatures
from earpiece.reports.wording import have, number, partial_view

_WORD_RATES = ("wer", "wer_whisper")


@dataclass
class CompareQuery(Query):
    """Compares two models, of one run or of two, on the tasks that both have."""

    run: str
    model: str | None = None
    other_run: str | None = None
    other_model: str | None = None
    field: str | None = None
    subset: str | None = None

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        if not (self.other_run or self.other_model):
            message = "Give other_model or other_run: there is nothing to compare with."
            raise BadRequest(message, param="other_model")
        run = yield from runs.require(self.run)
        other_run = yield from runs.require(self.other_run or self.run, "other_run")
        sides = run, self.model, other_run, self.other_model
        yield encode(comparison(*sides, self.field, self.subset))


def comparison(
    run: CachedRun,
    model: str | None,
    other: CachedRun,
    other_model: str | None,
    field: str | None,
    subset: str | None = None,
) -> dict[str, Any]:
    pairs = pair_up(run, model, other, other_model, subset)
    a, b = pairs.a, pairs.b
    field = field or _usual_field(a, b)
    found, unpaired = pairs.compare(field)
    body = {"run": run.name, "model": a.model, "other_run": other.name, "other_model": b.model}
    body |= {"field": field, **({"subset": subset} if subset else {})}
    ablated = {
        key: list(ablations(side.profile_counts))
        for key, side in [("ablated", a), ("other_ablated", b)]
    }
    warnings = [partial_view(gap) for gap in dict.fromkeys(run.gaps + other.gaps)]
    if any(field.removeprefix(CORPUS) in side.signatures for side in (a, b)):
        warnings += [warning.text for warning in about_signatures([a, b])]
    warnings += [*_disagreement(pairs, field), *_about_pairs(found, unpaired)]
    whole = {**body, **ablated, **found}
    return {**whole, "verdict": _verdict(whole), "warnings": warnings}


def _disagreement(pairs: Pairs, field: str) -> Iterator[str]:
    """Warns if the normaliser decides the winner, by the asked figure or by the corpus figure."""
    if field.removeprefix(CORPUS) not in _WORD_RATES:
        return
    for kind in dict.fromkeys([CORPUS * field.startswith(CORPUS), CORPUS]):
        with suppress(BadRequest):  # a side has only one of the two rates
            ours, whispers = (pairs.compare(kind + r)[0].get("difference", 0) for r in _WORD_RATES)
            if ours * whispers < 0:
                yield (
                    f"the two word error rates disagree on the winner: the difference is "
                    f"{number(ours)} in {kind}wer, but {number(whispers)} in {kind}wer_whisper. "
                    "The sides differ in how they write numbers, spellings or fillers"
                )
                return


def _about_pairs(found: dict[str, float], unpaired: int) -> Iterator[str]:
    if unpaired:
        yield f"{have(unpaired, 'task')} a value on one side only, and no part in the comparison"
    unit = "groups" if "groups" in found else "tasks"
    if found[unit] < 2:
        yield f"an interval and a p-value need at least 2 {unit} that both sides have"
    elif found.get("se") == 0 and found.get("difference"):
        yield "each task differs by the same amount, so the interval and p-value show no noise"


def side_names(found: dict[str, Any]) -> list[str]:
    names = []
    for side in ("", "other_"):
        name = found[f"{side}model"]
        if found["run"] != found["other_run"]:
            name += f" in {found[f'{side}run']}"
        kinds = found.get(f"{side}ablated")
        names.append(f"{name} (ablated: {', '.join(kinds)})" if kinds else name)
    return names


def _verdict(found: dict[str, Any]) -> str:
    (a, b), field = side_names(found), found["field"]
    if "ci_low_95" not in found or "ci_high_95" not in found:
        return f"Too few shared tasks to compare {field} of {a} and {b}."
    low, high = found["ci_low_95"], found["ci_high_95"]
    evidence = f"95% interval {number(low)} to {number(high)}, p = {found['p_value']:.2g}"
    if low <= 0 <= high:
        return f"No clear difference in {field} between {a} and {b} ({evidence})."
    side, gap = "higher" if low > 0 else "lower", number(abs(found["difference"]))
    return f"{field} is {side} for {a} than for {b}, by {gap} ({evidence})."


def _usual_field(a: Samples, b: Samples) -> str:
    shared = [field for field in a.fields if field in b.fields]
    for field in ("reward", "wer"):
        if field in shared:
            return field
    if len(scores := [field for field in shared if field in a.scores]) == 1:
        return scores[0]
    for field in LEADING_SCORES:
        if field in ordered_fields([a]) and field in ordered_fields([b]):
            return field
    raise BadRequest(f"Give field: both sides have {', '.join(shared) or 'none'}.", param="field")
