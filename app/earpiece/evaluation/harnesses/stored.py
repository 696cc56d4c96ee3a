"""What an import must know of its run: the answered requests, and the samples imported before."""

from array import array
from collections.abc import Iterable
from contextlib import suppress

import msgspec
import numpy as np

from earpiece.evaluation.harnesses.matching import (
    Candidates,
    KeyRows,
    combined,
    number_key,
    text_key,
)
from earpiece.evaluation.harnesses.samples import Clue
from earpiece.records import Record, Score, decode_entry
from earpiece.stats.arrays import find

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def sample_key(score: Score) -> int:
    return text_key(f"{score.repeat}\0{score.subset or ''}\0{score.task}")


def content_key(score: Score) -> int:
    """Equal for two imports of a sample if the later one says nothing new."""
    counts = {name: list(map(float, pair)) for name, pair in score.counts.items()}
    return text_key(_encode_sorted([score.scores, counts, score.subset, score.imported]).decode())


def _choice_key(request_id: str | None, choice: int | None) -> int:
    return text_key(request_id and f"{request_id}\0{choice or 0}")


class StoredRun:
    """A run's entries, reduced to columns of keys so that millions fit in memory."""

    def __init__(self, entries: Iterable[bytes]) -> None:
        self.models: dict[str, set[str | None]] = {}  # as clients name them, and as upstreams do
        self.imported_models: set[str] = set()
        self.benchmarks: dict[str, bool] = {}  # and whether their tasks' names start with theirs
        self.newest_import = 0.0
        self._requests, self._imports, self._times = KeyRows(9), KeyRows(4), array("d")
        self._ids, self._id_ends = bytearray(), array("Q", [0])
        self._fallbacks: dict[int, str] = {}  # by request, the model that answered in its place
        self._choices: dict[int, int] = {}  # by request, if its reply had several
        for line in entries:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # /stats warns of these
                entry = decode_entry(line)
                if isinstance(entry, Record):
                    self._add_request(entry)
                elif isinstance(entry, Score) and entry.imported:
                    self._add_import(entry)
        choice, model, request_id, client_id, *clues = self._requests.columns()
        by_clue = dict(zip(Clue, clues, strict=True))
        self.candidates = Candidates(model, (request_id, by_clue[Clue.ID], client_id), by_clue)

        model, sample, content, named = self._imports.columns()
        request = find(named, choice)
        model[request >= 0] = self.candidates.model[request[request >= 0]]  # not its fallback
        newest_first = np.argsort(self._times)[::-1]
        keys, first = np.unique(combined(model, sample)[newest_first], return_index=True)
        # For each sample that was imported before: its key, its content's key and its request.
        self.samples, self.contents = keys, content[newest_first[first]]
        self.requests = request[newest_first[first]]
        del self._imports, self._times

    def request_id(self, request: int) -> str:
        return self._ids[self._id_ends[request] : self._id_ends[request + 1]].decode()

    def fallback(self, request: int) -> str | None:
        return self._fallbacks.get(request)

    def choice(self, request: int) -> int | None:
        return self._choices.get(request)

    def _add_request(self, record: Record) -> None:
        if not (model := record.fallback_from or record.model):
            return
        upstream_names = self.models.setdefault(model, set())
        if record.outcome != "ok":
            return
        if not (record.fallback_from and record.model):
            upstream_names.add(record.upstream_model)
        # Each choice can be joined, as a request of its own. Equal ones cannot be told apart.
        replies = [choice.reply_digest for choice in record.choices] or [record.reply_digest]
        ids = (record.request_id, record.client_request_id, record.reply_id)
        for reply in dict.fromkeys(replies):
            request, choice = len(self._id_ends) - 1, replies.index(reply)
            if record.choices:
                self._choices[request] = choice
            if record.fallback_from and record.model:
                self._fallbacks[request] = record.model
            self._requests.add((_choice_key(record.request_id, choice),))
            self._requests.add(map(text_key, (model, *ids, record.prompt_digest, reply)))
            self._requests.add((number_key(record.seed), number_key(record.prompt_tokens)))
            self._ids += record.request_id.encode()
            self._id_ends.append(len(self._ids))

    def _add_import(self, score: Score) -> None:
        keys = text_key(score.model), sample_key(score), content_key(score)
        self._imports.add((*keys, _choice_key(score.request_id, score.choice)))
        self._times.append(score.time)
        self.newest_import = max(self.newest_import, score.time)
        self.imported_models.add(score.model or "")
        if benchmark := str(score.imported).partition(":")[2]:
            prefixed = str(score.task).startswith(f"{benchmark}/")
            self.benchmarks[benchmark] = prefixed and self.benchmarks.get(benchmark, True)
