"""An import: names each sample, joins it to its request, and gives the rows that are new."""

import math
import pickle
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import msgspec
import numpy as np

from earpiece.errors import UsageError
from earpiece.evaluation.harnesses.base import (
    Harness,
    HarnessSample,
    MatchKey,
    OutputFile,
    bad_file,
)
from earpiece.evaluation.harnesses.matching import (
    NO_REQUEST,
    KeyRows,
    Matcher,
    StoredRun,
    combined,
    content_key,
    number_key,
    sample_key,
    text_key,
)
from earpiece.records import Score
from earpiece.stats.arrays import Ints, Mask, find

UNKNOWN_MODEL = "unknown"
_BLOCK = 2000
_decode_block = msgspec.msgpack.Decoder(list[HarnessSample]).decode


@dataclass
class SpooledFile:
    """One imported file, and where its samples are among all of them."""

    path: Path
    harness: Harness
    rows: slice


class SampleSpool:
    """Reads every file to its end, so that a bad one is found before anything is stored.

    Only a few keys for each sample stay in memory.
    """

    def __init__(self, outputs: Sequence[tuple[Path, Harness]]) -> None:
        self.files: list[SpooledFile] = []
        self.notes: dict[str, None] = {}
        self.models: set[str | None] = set()  # as the files name them
        self.benchmarks: set[str] = set()
        self._disk = tempfile.TemporaryFile()  # noqa: SIM115
        self._keys, self._count = KeyRows(10), 0
        try:
            for path, harness in outputs:
                self._add(OutputFile(path, self.notes), harness)
        except BaseException:
            self.close()
            raise
        self.model, self.subset, self.task, self.repeat, self.index, *keys = self._keys.columns()
        self.match_keys = dict(zip(MatchKey, keys, strict=True))
        self.exact = np.zeros(self._count, np.uint8)
        for file in self.files:
            self.exact[file.rows] = file.harness.exact

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[SpooledFile, HarnessSample]]:
        self._disk.seek(0)
        for file in self.files:
            for _ in range(file.rows.start, file.rows.stop, _BLOCK):
                for sample in _decode_block(pickle.load(self._disk)):
                    yield file, sample

    def close(self) -> None:
        self._disk.close()

    def _add(self, file: OutputFile, harness: Harness) -> None:
        start, samples = self._count, harness.read(file)
        while block := list(islice(samples, _BLOCK)):
            try:
                pickle.dump(msgspec.msgpack.encode(block), self._disk)
            except UnicodeEncodeError:
                raise bad_file(file.path, "a name in it holds half a Unicode character.") from None
            for sample in block:
                self._add_keys(sample)
            self._count += len(block)
        self.files.append(SpooledFile(file.path, harness, slice(start, self._count)))

    def _add_keys(self, sample: HarnessSample) -> None:
        self.models.add(sample.model)
        self.benchmarks.add(sample.benchmark)
        self._keys.add(
            (
                text_key(sample.model),
                text_key(sample.subset or sample.benchmark),
                text_key(f"{sample.benchmark}\0{sample.task}"),
                sample.repeat,
                sample.index,
                text_key(sample.id),
                text_key(sample.prompt_digest),
                text_key(sample.reply_digest),
                number_key(sample.seed),
                number_key(sample.prompt_tokens),
            )
        )


class Import:
    """Works out everything when it is made, and stores nothing: `new_scores` is what to store."""

    def __init__(
        self,
        spool: SampleSpool,
        stored: StoredRun,
        run: str,
        model: str | None,
        built_in: Collection[str],
    ) -> None:
        self._spool, self._stored, self._run, self._built_in = spool, stored, run, built_in
        self.models = {named: model or self._model_for(named) for named in spool.models}
        self.score_names: set[str] = set()
        self.longest_label = max(run, *self.models.values(), key=len)
        benchmarks = (spool.benchmarks | stored.benchmarks.keys()) - {""}
        self._prefixed = {b for b in benchmarks if stored.benchmarks.get(b, len(benchmarks) > 1)}

        model_keys = np.zeros(len(spool), np.uint64)
        for named, chosen in self.models.items():
            model_keys[spool.model == np.uint64(text_key(named))] = text_key(chosen)
        self._shares_name = self._tasks_to_number(model_keys)
        sample, content = self._keys()
        sample = combined(model_keys, sample)
        self._refuse_duplicates(sample)

        earlier = find(sample, stored.samples)
        known = earlier >= 0
        same = known.copy()
        same[known] = stored.contents[earlier[known]] == content[known]
        held = np.append(stored.requests, NO_REQUEST)[earlier]
        del sample, content
        matcher = self._join(model_keys, earlier[known])
        # More requests may have come since, and made a join that was sure look ambiguous.
        keep = np.flatnonzero(same & (held >= 0) & (matcher.request < 0))
        keep = keep[~matcher.taken[held[keep]]]
        matcher.request[keep] = held[keep]

        self._request = matcher.request
        self._is_new = ~(same & (held == matcher.request))
        self.joined = int(np.count_nonzero(matcher.request >= 0))
        self.ambiguous = int(np.count_nonzero(matcher.ambiguous & (matcher.request < 0)))
        self.unchanged = int(np.count_nonzero(~self._is_new))
        self.replaced = int(np.count_nonzero(known & self._is_new))

    def new_scores(self) -> Iterator[Score]:
        if not self._is_new.any():
            return
        # The store keeps no order, so a row replaces an earlier one by having a later time.
        now = max(time.time(), math.nextafter(self._stored.newest_import, math.inf))
        for number, score in enumerate(self._scores()):
            if self._is_new[number]:
                score.time = now
                if (request := int(self._request[number])) >= 0:
                    score.request_id = self._stored.request_id(request)
                    score.choice = self._stored.choice(request)
                    score.model = self._stored.fallback(request) or score.model
                yield score

    def unjoined(self, most: int) -> list[str]:
        """The places of the first samples that have no request."""
        return self._places(np.flatnonzero(self._request < 0)[:most])

    def _model_for(self, named: str | None) -> str:
        """The run's name for the model that a file calls `named`."""
        stored = self._stored
        if named is None:
            models = sorted(stored.models or stored.imported_models)
            if len(models) > 1:
                raise UsageError(
                    f"The output does not name its model, and the run has {', '.join(models)}. "
                    "Say which with --model. Nothing was imported."
                )
            return models[0] if models else UNKNOWN_MODEL
        if named in stored.models:
            return named
        models = [model for model, upstreams in stored.models.items() if named in upstreams]
        if len(models) != 1:  # a provider may answer under yet another name; its ids tell
            ids = self._spool.match_keys[MatchKey.ID][
                self._spool.model == np.uint64(text_key(named))
            ]
            found = find(ids[ids > 0], stored.candidates.keys[MatchKey.ID])
            keys = set(np.unique(stored.candidates.model[found[found >= 0]]).tolist())
            models = [model for model in stored.models if text_key(model) in keys]
        return models[0] if len(models) == 1 else named

    def _tasks_to_number(self, model_keys: Ints) -> Mask:
        """Those that share a name in their subset.

        A stored run may also number those that share one across subsets, and they keep their names.
        """
        spool = self._spool
        within = _shares_name(spool, combined(spool.subset, spool.task))
        across = _shares_name(spool, spool.task) & ~within
        if len(self._stored.samples) and across.any():
            numbered = (self._score(*read, True) for read in compress(spool, across))
            keys = np.fromiter(map(sample_key, numbered), np.uint64)
            if (find(combined(model_keys[across], keys), self._stored.samples) >= 0).any():
                return within | across
        return within

    def _scores(self) -> Iterator[Score]:
        for (file, sample), shares_name in zip(self._spool, self._shares_name, strict=True):
            yield self._score(file, sample, shares_name)

    def _score(self, file: SpooledFile, sample: HarnessSample, shares_name: bool) -> Score:
        task = f"{sample.task}#{sample.index}" if shares_name else sample.task
        benchmark, built_in = sample.benchmark, self._built_in
        return Score(
            run=self._run,
            time=0,
            model=self.models[sample.model],
            task=f"{benchmark}/{task}" if benchmark in self._prefixed else task,
            repeat=sample.repeat,
            subset=sample.subset or benchmark or None,
            scores={f"harness_{k}" if k in built_in else k: v for k, v in sample.scores.items()},
            counts={f"harness_{k}" if k in built_in else k: v for k, v in sample.counts.items()},
            signatures=sample.signatures,
            imported=f"{file.harness.name}:{benchmark}",
        )

    def _keys(self) -> list[Ints]:
        """Each sample's key and its content's key. Also notes the names that are used."""
        keys = KeyRows(2)
        for score in self._scores():
            keys.add((sample_key(score), content_key(score)))
            self.score_names.update(score.scores, score.counts)
            labels = (self.longest_label, score.task or "", score.subset or "")
            self.longest_label = max(labels, key=len)
        return keys.columns()

    def _refuse_duplicates(self, sample: Ints) -> None:
        ordered = np.sort(sample)
        if len(twice := ordered[1:][ordered[1:] == ordered[:-1]]):
            first, second = self._places(np.flatnonzero(sample == twice[0])[:2])
            raise UsageError(
                f"The same task and repeat is in {first} and in {second}. If they come from two "
                "evaluations, import each into a run of its own. Nothing was imported."
            )

    def _join(self, model: Ints, reimported: Ints) -> Matcher:
        """Requests that belong to samples of earlier imports stay with those."""
        stored = self._stored
        others = np.delete(stored.requests, reimported)
        taken = np.zeros(len(stored.candidates.model), bool)
        taken[others[others >= 0]] = True
        matcher = Matcher(self._spool.match_keys, stored.candidates, taken)
        matcher.join_by_id(model)
        matcher.join_by_content(model, self._spool.exact)
        return matcher

    def _places(self, rows: Ints) -> list[str]:
        wanted = set(rows.tolist())
        read = enumerate(islice(self._spool, max(wanted, default=-1) + 1))
        return [f"{file.path}, {sample.place}" for row, (file, sample) in read if row in wanted]


def _shares_name(spool: SampleSpool, name: Ints) -> Mask:
    """For each sample, whether some repeat has another task of the same `name`."""
    named = combined(spool.model, name, spool.repeat)
    order = np.argsort(named)
    named, index = named[order], spool.index[order]
    shared = order[1:][(named[1:] == named[:-1]) & (index[1:] != index[:-1])]
    return np.isin(name, name[shared])
