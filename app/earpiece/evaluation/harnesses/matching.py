"""Joins samples to requests by their match keys, and only where one join is possible."""

from array import array
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from earpiece.evaluation.harnesses.base import MatchKey
from earpiece.records import Record, Score, decode_entry
from earpiece.stats.arrays import Ints, Mask, find

UNKNOWN = 0  # in a column of match keys
NO_REQUEST = -1
_SIEVE_SIZE = 1 << 23

MatchKeys = Mapping[MatchKey, Ints]

# After the ids, each pass compares a sample's exact match keys and these: the narrowest first.
_TIE_BREAKERS = (MatchKey.PROMPT | MatchKey.PROMPT_TOKENS, MatchKey.PROMPT, MatchKey(0))


def text_key(text: str | None) -> int:
    return UNKNOWN if text is None else xxh3_64_intdigest(text.encode(errors="replace"))


def number_key(number: int | None) -> int:
    return UNKNOWN if number is None else (2 * number + 1) % 2**64


def combined(first: Ints, *others: Ints) -> Ints:
    """One 64-bit key for each row of several columns of keys."""
    key = first.copy()
    for column in others:
        key *= np.uint64(0x9E3779B97F4A7C15)
        key ^= key >> np.uint64(32)
        key += column
    return key


class KeyRows:
    """Rows of 64-bit keys, gathered in 8 bytes a value."""

    def __init__(self, width: int) -> None:
        self._width, self._values = width, array("Q")
        self.add = self._values.extend

    def columns(self) -> list[Ints]:
        return list(np.frombuffer(self._values, np.uint64).reshape(-1, self._width).T)


class Candidates(NamedTuple):
    """Those of a run's answered requests that a sample might be joined to."""

    model: Ints  # as the client named it
    ids: Iterable[Ints]  # the gateway's, the reply's and the client's
    keys: MatchKeys
    seeded: bool  # some request of the run has a seed


class Matcher:
    """Finds each sample's request. `request` holds the result, as a place among the candidates."""

    def __init__(self, keys: MatchKeys, candidates: Candidates, taken: Mask) -> None:
        self._keys, self._candidates, self.taken = keys, candidates, taken
        self.request = np.full(len(keys[MatchKey.ID]), NO_REQUEST, np.int32)
        self.ambiguous = np.zeros(len(self.request), bool)

    def join_by_id(self, model: Ints) -> None:
        for ids in self._candidates.ids:
            rows = np.flatnonzero((self._keys[MatchKey.ID] != UNKNOWN) & (self.request < 0))
            free = np.flatnonzero(~self.taken)
            wanted = combined(model[rows], self._keys[MatchKey.ID][rows])
            offered = combined(self._candidates.model[free], ids[free])
            self._accept([self._only_match(rows, wanted, free, offered)])

    def join_by_content(self, model: Ints, exact: Ints) -> None:
        """`exact` has, for each sample, the bits of the match keys that its request must share."""
        known = np.zeros(len(model), np.uint8)
        for key, column in self._keys.items():
            if key != MatchKey.SEED or self._candidates.seeded:  # not all servers get one
                known[column != UNKNOWN] |= np.uint8(key)
        for more in _TIE_BREAKERS:
            compared = known & (exact | np.uint8(more))
            compared[(self.request >= 0) | (compared & np.uint8(MatchKey.REPLY) == 0)] = 0
            free, found = np.flatnonzero(~self.taken), []
            for bits in np.unique(compared[compared > 0]).tolist():
                rows, keys = np.flatnonzero(compared == bits), list(MatchKey(bits))
                wanted = combined(model[rows], *(self._keys[key][rows] for key in keys))
                offered = combined(
                    self._candidates.model, *(self._candidates.keys[c] for c in keys)
                )
                found.append(self._only_match(rows, wanted, free, offered[free]))
            if found:
                self._accept(found)

    def _only_match(self, rows: Ints, wanted: Ints, free: Ints, offered: Ints) -> tuple[Ints, Ints]:
        """The rows that fit exactly one free request, and those requests."""
        order = np.argsort(offered)
        offered = offered[order]
        start = np.searchsorted(offered, wanted)
        count = np.searchsorted(offered, wanted, side="right") - start
        self.ambiguous[rows[count > 1]] = True
        return rows[count == 1], free[order[start[count == 1]]]

    def _accept(self, found: list[tuple[Ints, Ints]]) -> None:
        """A request that several rows claim goes to none of them."""
        rows, requests = (np.concatenate(side) for side in zip(*found, strict=True))
        alone = np.bincount(requests)[requests] == 1
        self.ambiguous[rows[~alone]] = True
        self.request[rows[alone]] = requests[alone]
        self.taken[requests[alone]] = True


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
    """What an import must know of its run: the candidates, and the samples imported before.

    The entries stream past once. Of the requests, only the keys of those that share an id or a
    reply with the `samples` are kept.
    """

    def __init__(self, entries: Iterable[bytes], samples: MatchKeys) -> None:
        # A key that is not wanted may pass the sieve too, which does no harm.
        sieve = np.zeros(_SIEVE_SIZE, bool)
        for wanted in (samples[MatchKey.ID], samples[MatchKey.REPLY]):
            sieve[wanted[wanted != UNKNOWN] % _SIEVE_SIZE] = True
        self._sieve, self._seeded = sieve.data, False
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
        choice, model, request_id, client_id, *keys = self._requests.columns()
        by_key = dict(zip(MatchKey, keys, strict=True))
        self.candidates = Candidates(
            model, (request_id, by_key[MatchKey.ID], client_id), by_key, self._seeded
        )

        model, sample, content, named = self._imports.columns()
        request = find(named, choice)
        model[request >= 0] = self.candidates.model[request[request >= 0]]  # not its fallback
        newest_first = np.argsort(self._times)[::-1]
        distinct, first = np.unique(combined(model, sample)[newest_first], return_index=True)
        # For each sample that was imported before: its key, its content's key and its request.
        self.samples, self.contents = distinct, content[newest_first[first]]
        self.requests = request[newest_first[first]]
        del self._imports, self._times, self._sieve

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
        ids = list(map(text_key, (record.request_id, record.client_request_id, record.reply_id)))
        self._seeded |= record.seed is not None
        # A fallback's request also says under which model an earlier import stored its sample.
        is_wanted = any(self._sieve[key % _SIEVE_SIZE] for key in (*ids, *map(text_key, replies)))
        if not (is_wanted or record.fallback_from):
            return
        for reply in dict.fromkeys(replies):
            request, choice = len(self._id_ends) - 1, replies.index(reply)
            if record.choices:
                self._choices[request] = choice
            if record.fallback_from and record.model:
                self._fallbacks[request] = record.model
            self._requests.add((_choice_key(record.request_id, choice), text_key(model), *ids))
            self._requests.add(map(text_key, (record.prompt_digest, reply)))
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
