"""A real store and the reports' queries in one process, for records that a test writes itself."""

import itertools
import json
import time

from earpiece.records import Record, new_request_id
from earpiece.reports.cache import RunCache
from earpiece.reports.listing.queries import SampleFilter, SamplesQuery
from earpiece.reports.queries import CompareQuery, ScoresQuery, StatsQuery, decode_block
from earpiece.settings import Settings
from earpiece.store.store import Store

_ticks = itertools.count()
_START = time.time()


def request(task="t", *, run="r", model="m", outcome="ok", route="chat", **fields):
    """A record that is later than each one made before it."""
    status = {"ok": 200, "failed": 502, "hung_up": 499}[outcome]
    fields = {"time": _START + next(_ticks) / 1e4, "request_id": new_request_id(run), **fields}
    fields = {"status": status, **fields}
    return Record(run=run, route=route, outcome=outcome, model=model, task=task, **fields)


def scored(task="t", repeat=0, *, model="m", **scores):
    return {"model": model, "task": task, "repeat": repeat, "scores": scores}


def strict_json(data):
    """Refuses NaN and Infinity, and null, which is what an encoder may turn them into."""

    def refuse(name):
        raise AssertionError(f"{name} in the JSON")

    def no_nulls(found):
        assert None not in found.values(), found
        return found

    return json.loads(data, parse_constant=refuse, object_hook=no_nulls)


class Desk:
    def __init__(self, folder, **settings):
        self.settings = Settings(data_dir=folder, **settings)
        self.store = Store(self.settings)

    async def __aenter__(self):
        await self.store.start()
        self.runs = RunCache(self.settings)
        return self

    async def __aexit__(self, *_):
        self.runs.close()
        await self.store.close()

    async def write(self, *entries):
        assert await self.store.append(*entries)

    def read_blocks(self, body, run="r"):
        query = ScoresQuery(run)
        query.body = body if isinstance(body, bytes) else json.dumps(body).encode()
        return [decode_block(piece) for piece in query.answer(self.runs) if piece]

    def read_scores(self, body, run="r"):
        return [score for block in self.read_blocks(body, run) for score in block.scores()]

    async def post(self, body, run="r"):
        await self.write(*self.read_scores(body, run))

    def stats(self, run="r", model=None, tasks=False, by_subset=False):
        return strict_json(b"".join(StatsQuery(run, model, tasks, by_subset).answer(self.runs)))

    def agent(self, run="r"):
        (only,) = self.stats(run)["agent_metrics"]
        return only

    def samples(self, run="r", **filters):
        answer = SamplesQuery(run, SampleFilter(**filters)).answer(self.runs)
        return strict_json(b"".join(answer))["samples"]

    def by_repeat(self, key):
        entries = self.stats()["repeat_level_metrics"]
        return {entry["_ng_rollout_index"]: entry.get(key) for entry in entries}

    def compare(self, model="a", other_model="b", field="reward", other_run="r", subset=None):
        answer = CompareQuery("r", model, other_run, other_model, field, subset).answer(self.runs)
        return strict_json(b"".join(answer))
