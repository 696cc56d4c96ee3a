"""The counts of requests and of samples in /stats."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from earpiece.reports.columns.requests import Profile
from earpiece.reports.columns.run import RunColumns
from earpiece.reports.columns.samples import Samples

_FATES = ("planned", "answered", "refused", "failed", "unsent")

ProfileCounts = list[tuple[Profile, int]]


def profiles_by_model(columns: RunColumns) -> dict[str | None, ProfileCounts]:
    """Each model's profiles, with how many requests have each."""
    requests, found = columns.requests, defaultdict[str | None, ProfileCounts](list)
    models = columns.models.add([profile.model for profile in requests.profiles]).tolist()
    for number, count in requests.profile_counts.items():
        name = columns.models[models[number]] if models[number] >= 0 else None
        found[name].append((requests.profiles[number], count))
    return found


def profiles_by_entry(columns: RunColumns, entries: list[Samples]) -> dict[str, ProfileCounts]:
    """A model that is one entry also has its requests that were refused before they had a task."""
    by_model, sizes = profiles_by_model(columns), Counter(one.base_model for one in entries)
    return {
        one.model: by_model[one.model]
        if one.model == one.base_model and sizes[one.model] == 1
        else one.profile_counts
        for one in entries
    }


def sample_counts(entries: list[Samples]) -> dict[str, Any]:
    """The keys `samples` and `samples_by_model`."""
    by_model = {one.model: one.fates() for one in entries}
    totals = {fate: sum(own[fate] for own in by_model.values()) for fate in _FATES}
    causes = _by_name(([c], n) for own in by_model.values() for c, n in own["causes"].items())
    return {"samples": {**totals, "causes": causes}, "samples_by_model": by_model}


def request_counts(profiles: ProfileCounts) -> dict[str, Any]:
    return {
        "total": sum(count for _, count in profiles),
        "ok": sum(count for p, count in profiles if p.answered),
        "failed": sum(count for p, count in profiles if not p.answered),
        "empty": sum(count for p, count in profiles if p.empty_reply),
        "length_cut": sum(count for p, count in profiles if p.length_cut),
        "with_audio": sum(count for p, count in profiles if p.with_audio),
        "chunked": sum(count for p, count in profiles if p.chunked),
        "changes": _by_name((p.changes, count) for p, count in profiles),
        "flags": _by_name((p.flags, count) for p, count in profiles),
    }


def model_counts(profiles: ProfileCounts) -> dict[str, Any]:
    return {
        **request_counts(profiles),
        "fallbacks": _by_name(([p.fallback_from], count) for p, count in profiles),
        "errors": _by_name(([p.cause], count) for p, count in profiles),
    }


def ablations(profiles: ProfileCounts) -> dict[str, int]:
    """How many requests had their audio replaced, by what replaced it."""
    return _by_name(([p.ablate], count) for p, count in profiles)


def _by_name(counted: Iterable[tuple[Iterable[str | None], int]]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for names, count in counted:
        totals.update({name: count for name in names if name})
    return dict(sorted(totals.items()))
