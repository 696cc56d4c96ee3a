"""The word diff between a sample's reference and its reply."""

from collections.abc import Iterator
from dataclasses import dataclass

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
        pieces = [
            (
                " ".join(expected[op.src_start : op.src_end]),
                " ".join(heard[op.dest_start : op.dest_end]),
            )
            for op in edits.as_opcodes()
        ]
        yield encode(
            {"field": self.field, "errors": len(edits), "words": len(expected), "pieces": pieces}
        )
