"""The questions behind /samples. Like those of `reports.queries`, they import their code late."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from earpiece.capture.content import Note
from earpiece.reports.queries import Query

if TYPE_CHECKING:
    from earpiece.reports.cache import RunCache

_LONG_CHARACTERS = 20_000


@dataclass
class SampleFilter:
    """Which rows to list. A row must have one of each filter's values, and meet every `where`."""

    model: Sequence[str] = ()
    task: Sequence[str] = ()
    subset: Sequence[str] = ()
    step: Sequence[int] = ()
    repeat: Sequence[int] = ()
    outcome: Sequence[str] = ()
    error: Sequence[str] = ()
    change: Sequence[str] = ()
    fallback_from: Sequence[str] = ()
    flag: Sequence[str] = ()
    field: str = ""  # the one that `flag=unscored` is about
    where: Sequence[str] = ()
    q: str = ""
    failure: Sequence[str] = ()


@dataclass
class SamplesQuery(Query):
    """One page of a run's samples."""

    run: str
    filter: SampleFilter
    sort: str = "time"
    offset: int = 0
    limit: int = 50
    around: str = ""  # the id of a sample whose neighbours are wanted

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        from earpiece.reports.listing.samples import list_samples

        return list_samples(self, runs)


class FoundSample(NamedTuple):
    entry: dict[str, Any]  # as in the list
    labels: Note
    is_local: bool  # no other replica served it
    is_planned: bool  # its run has a plan, as those of `earpiece eval` do


@dataclass
class SampleQuery(Query):
    """Yields a `FoundSample`."""

    id: str

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        from earpiece.reports.listing.samples import find_sample

        return find_sample(self.id, runs)


@dataclass
class FailuresQuery(Query):
    """The samples that have no answer, by what went wrong."""

    run: str
    model: str = ""
    offset: int = 0
    limit: int = 50

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        from earpiece.reports.listing.samples import list_failures

        return list_failures(self, runs)


@dataclass
class ResultsQuery(Query):
    """The models and the best result of some runs, for a list of them."""

    names: Sequence[str]

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        from earpiece.reports.listing.breakdowns import run_results

        return run_results(self.names, runs)


@dataclass
class DeleteQuery(Query):
    """Deletes a run where no gateway holds the store."""

    run: str

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        runs.delete(self.run)
        yield b""


@dataclass
class DiffQuery(Query):
    """The word diff of a reply. It reads no run, but can take too long for the event loop."""

    reference: str
    reply: str
    language: str | None

    @property
    def is_long(self) -> bool:
        """Then it can take seconds, in one step, and must not share a process with the reports."""
        return len(self.reference) + len(self.reply) > _LONG_CHARACTERS

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        from earpiece.reports.listing.breakdowns import word_diff

        yield word_diff(self.reference, self.reply, self.language)


@dataclass
class DifferencesQuery(Query):
    """The tasks that /stats/compare pairs, by the size of their difference. Ties are left out."""

    run: str
    model: str | None
    other_run: str | None
    other_model: str | None
    field: str
    offset: int = 0
    limit: int = 50
    different_audio: bool = False
    step: int | None = None
    other_step: int | None = None

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        from earpiece.reports.listing.breakdowns import differences

        return differences(self, runs)


@dataclass
class LengthsQuery(Query):
    """Each model's figure and interval for each range of lengths, worked out as /stats does."""

    run: str
    field: str

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        from earpiece.reports.listing.breakdowns import by_length

        return by_length(self.run, self.field, runs)
