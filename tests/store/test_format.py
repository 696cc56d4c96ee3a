"""Every release must open what format 1 stored. Never make these files anew.

`entries.jsonl` lists what `journal.sqlite3` holds. `dump.rdb`, saved by Redis 6.2, holds all but
the last entry, which was not shipped yet. A run called `deleted` was deleted, and `asr` was
deleted once and then used again.
"""

import json
import shutil

import msgspec
import pytest

from tests.support.shared import ROOT

FILES = ROOT / "tests" / "data" / "format-1"
ENTRIES = [json.loads(line) for line in (FILES / "entries.jsonl").read_bytes().splitlines()]


def holds(one, expected):
    found = [entry for run in one.runs() for entry in one.follow(run).read()]
    found = json.loads(msgspec.json.encode(found))
    assert sorted(found, key=lambda e: e["time"]) == sorted(expected, key=lambda e: e["time"])


@pytest.fixture
def old_journal(tmp_path):
    (tmp_path / "old").mkdir()
    shutil.copy(FILES / "journal.sqlite3", tmp_path / "old")
    return tmp_path / "old"


@pytest.fixture
def old_redis(redis):
    redis.kill()
    shutil.copy(FILES / "dump.rdb", redis.folder)
    return redis.start()


async def test_the_journal_is_read_and_extended(replica, old_journal):
    one = await replica(data_dir=old_journal).start()
    holds(one, ENTRIES)
    added = await one.add(1)
    holds(one, ENTRIES + msgspec.json.decode(msgspec.json.encode(added)))


async def test_the_dump_is_read_and_shipping_goes_on_from_its_marks(
    replica, old_journal, old_redis
):
    watcher = replica(redis_url=old_redis.url)
    holds(watcher, ENTRIES[:-1])
    one = await replica(data_dir=old_journal, redis_url=old_redis.url).start()
    await one.stop()
    holds(watcher, ENTRIES)
    assert old_redis.entries("asr") == 4
