"""The word diff between a sample's reference and its reply."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from msgspec.json import encode
from rapidfuzz.distance import Levenshtein

from earpiece.reports.cache import RunCache
from earpiece.reports.query import Query
from earpiece.scoring.error_rates import tokens


@dataclass
class DiffQuery(Query):
    """Aligns the words that an error rate counts, so the diff shows the very errors in its figure.

    It reads no run. It is a query because a long reference takes too long for the event loop.
    """

    field: str
    reference: str
    reply: str
    language: str | None

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        expected = tokens(self.field, self.reference, self.language)
        heard = tokens(self.field, self.reply, self.language)
        edits = Levenshtein.editops(expected, heard, score_hint=64)
        pieces = []
        for _, alike in groupby(edits.as_opcodes(), lambda op: op.tag == "equal"):
            first, last = (ops := list(alike))[0], ops[-1]
            sides = (
                expected[first.src_start : last.src_end],
                heard[first.dest_start : last.dest_end],
            )
            pieces.append([" ".join(words) for words in sides])
        yield encode(
            {"field": self.field, "errors": len(edits), "words": len(expected), "pieces": pieces}
        )
