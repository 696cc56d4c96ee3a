"""The word diff between a sample's reference and its reply."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from msgspec.json import encode
from rapidfuzz.distance import Levenshtein

from earpiece.reports.cache import RunCache
from earpiece.reports.columns.measures import suited_rate
from earpiece.reports.query import Query
from earpiece.scoring.error_rates import compared
from earpiece.scoring.writing import writing_of

_LONG_CHARACTERS = 20_000


@dataclass
class DiffQuery(Query):
    """Aligns the words that an error rate counts, so the diff shows the very errors in its figure.

    It reads no run. It is a query because a long reference takes too long for the event loop.
    """

    field: str
    reference: str
    reply: str
    language: str | None

    @property
    def is_long(self) -> bool:
        """Then it can take seconds, in one step, and must not share a process with the reports."""
        return len(self.reference) + len(self.reply) > _LONG_CHARACTERS

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        expected, heard, excess = compared(self.field, self.reference, self.reply, self.language)
        gap = "" if self.field == "cer" else " "
        edits = Levenshtein.editops(expected, heard, score_hint=64)
        pieces = []
        for _, alike in groupby(edits.as_opcodes(), lambda op: op.tag == "equal"):
            first, last = (ops := list(alike))[0], ops[-1]
            sides = (
                expected[first.src_start : last.src_end],
                heard[first.dest_start : last.dest_end],
            )
            pieces.append([gap.join(words) for words in sides])
        if excess:
            pieces.append(["", gap.join(excess)])
        counts = {"errors": len(edits) + len(excess), "words": len(expected)}
        yield encode({"field": self.field, **counts, "pieces": pieces})


def word_diff(reference: str, reply: str, language: str | None) -> DiffQuery:
    """The diff by the rate that suits this sample."""
    field = suited_rate(language, writing_of(reference))
    return DiffQuery(field, reference, reply, language)
