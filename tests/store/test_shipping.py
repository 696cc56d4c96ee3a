"""The journal and a real Redis, through outages and losses."""

import asyncio
import shutil
import time

from earpiece.store import shipper
from earpiece.store.journal import Journal
from tests.store.entries import ids, records, scores
from tests.support.gateway import wait_for

STREAM = "earpiece:v1:{asr}:entries"


def wait_for_stream(redis, length):
    """The reader would hide a doubled entry, so the stream itself is counted."""
    wait_for(lambda: redis.entries("asr") >= length, what=f"{length} entries in Redis")
    assert redis.entries("asr") == length


def wait_for_trim(replica, one):
    journal_only = replica(data_dir=one.folder)
    wait_for(lambda: journal_only.ids() == [], what="the journal to be trimmed")


async def test_replicas_see_each_others_entries_once(replica, redis):
    a, b = [await replica(redis_url=redis.url).start() for _ in range(2)]
    followers, added = [a.follow(), b.follow()], []
    for _ in range(20):
        for one, follower in zip((a, b), followers, strict=True):
            added += await one.add(3)
            assert set(ids(added[-3:])) <= set(follower.ids())
        await asyncio.sleep(0.02)
    wait_for_stream(redis, len(added))
    assert [follower.ids() for follower in followers] == [ids(added)] * 2
    assert [follower.resets for follower in followers] == [0, 0]
    wait_for(lambda: a.store.health() == (0, None, 0, True))


async def test_workers_that_all_ship_one_backlog_double_nothing(replica, redis, tmp_path):
    batch = scores(30_000)
    before = await replica(data_dir=tmp_path / "shared").start()
    await before.store.append(*batch)
    workers = [replica(data_dir=before.folder, redis_url=redis.url) for _ in range(3)]
    await asyncio.gather(*(one.start() for one in workers))
    await asyncio.gather(*(one.stop() for one in workers))
    wait_for_stream(redis, len(batch))
    assert replica(redis_url=redis.url).follow().read() == batch


async def test_a_batch_that_was_read_in_part_from_the_journal_is_not_read_twice(replica, redis):
    one = await replica().start()
    added, follower = await one.add(3), replica(data_dir=one.folder, redis_url=redis.url).follow()
    assert follower.read() == added
    added += await one.add(4)
    await replica(data_dir=one.folder, redis_url=redis.url).start()
    wait_for_stream(redis, 7)
    assert (follower.read(), follower.resets) == (added, 0)


async def test_redis_down_at_the_start(replica, redis, caplog):
    redis.kill()
    one = await replica(redis_url=redis.url).start()
    added, follower = await one.add(5), one.follow()
    assert (follower.ids(), follower.partial) == (ids(added), True)
    assert (one.runs(), one.reader.runs().partial) == (["asr"], True)
    wait_for(lambda: one.store.health() == (5, None, 0, False))
    redis.start()
    wait_for(lambda: one.store.health() == (0, None, 0, True))
    wait_for_stream(redis, 5)
    assert (follower.ids(), follower.partial, follower.resets) == (ids(added), False, 0)
    assert caplog.text.count("Records wait in the journal") == 1


async def test_a_redis_that_hangs_is_asked_only_once_by_the_reader(replica, redis):
    one = await replica(redis_url=redis.url).start()
    added, follower = await one.add(2), one.follow()
    wait_for_stream(redis, 2)
    redis.pause()
    added += await one.add(2)
    assert (follower.ids(), follower.partial) == (ids(added), True)
    began = time.monotonic()
    assert all(one.reader.runs().partial for _ in range(20))
    assert time.monotonic() - began < 15  # half of what twenty time-outs would take
    one.wait_for_redis(up=False)
    redis.resume()
    wait_for(lambda: follower.ids() == ids(added) and not follower.partial)
    await one.stop()
    wait_for_stream(redis, 4)


async def test_a_redis_that_refuses_writes_loses_nothing(replica, redis, caplog):
    one = await replica(redis_url=redis.url).start()
    redis.client.config_set("maxmemory", 1)
    await one.add(3)
    wait_for(lambda: one.store.health() == (3, None, 0, False))
    assert "maxmemory" in caplog.text
    redis.client.config_set("maxmemory", 0)
    wait_for_stream(redis, 3)


async def test_a_loss_is_mended_with_no_new_entry_to_reveal_it(replica, redis):
    one, watcher = await replica(redis_url=redis.url).start(), replica(redis_url=redis.url)
    added, follower = await one.add(3), watcher.follow()
    wait_for_stream(redis, 3)
    redis.save()
    added += await one.add(4)
    losses = [
        lambda: (redis.kill(), redis.start()),
        redis.client.flushall,
        lambda: redis.client.delete(STREAM),
    ]
    for lose in losses:
        wait_for_stream(redis, 7)
        assert follower.ids() == ids(added)
        lose()
        assert one.ids() == ids(added)
    wait_for_stream(redis, 7)
    assert (follower.ids(), follower.resets) == (ids(added), 3)
    redis.client.delete("earpiece:v1:runs")
    wait_for(lambda: watcher.runs() == ["asr"])


async def test_a_new_entry_leaves_no_gap_in_a_redis_that_is_behind(replica, redis, monkeypatch):
    monkeypatch.setattr(shipper.Shipper, "_check", lambda _: None)
    one = await replica(redis_url=redis.url).start()
    added = await one.add(3)
    wait_for_stream(redis, 3)
    redis.client.flushall()
    added += await one.add(1)
    wait_for_stream(redis, 4)
    assert replica(redis_url=redis.url).follow().read() == added


async def test_the_loss_of_an_old_run_among_many_is_found(replica, redis, monkeypatch):
    monkeypatch.setattr(shipper, "_RUNS_PER_CHECK", 2)
    one = await replica(redis_url=redis.url).start()
    await one.add(2)
    for number in range(3):
        await one.add(1, f"later-{number}")
    wait_for_stream(redis, 2)
    redis.client.delete(STREAM, "earpiece:v1:{asr}:state")
    wait_for_stream(redis, 2)


async def test_a_copied_and_a_recreated_data_dir_double_and_lose_nothing(replica, redis, tmp_path):
    first = await replica().start()
    added = await first.add(3)
    await first.stop()
    shutil.copytree(first.folder, tmp_path / "copy")
    for folder in (first.folder, tmp_path / "copy"):
        one = await replica(data_dir=folder, redis_url=redis.url).start()
        added += await one.add(2)
        await one.stop()
    shutil.rmtree(first.folder)
    one = await replica(data_dir=first.folder, redis_url=redis.url).start()
    added += await one.add(2)
    wait_for_stream(redis, 9)
    assert one.ids() == ids(added)


async def test_only_what_is_in_redis_is_trimmed(replica, redis):
    one = await replica(redis_url=redis.url, journal_keep_hours=0).start()
    shipped = await one.add(3)
    wait_for_trim(replica, one)
    redis.stop()
    waiting, follower = await one.add(2), one.follow()
    await asyncio.sleep(1.3)
    assert (follower.ids(), follower.partial) == (ids(waiting), True)
    redis.start()
    assert (follower.ids(), follower.partial) == (ids(shipped + waiting), False)
    wait_for_trim(replica, one)
    assert follower.ids() == ids(shipped + waiting)


async def test_what_the_journal_no_longer_keeps_is_reported_lost(replica, redis, caplog):
    one = await replica(redis_url=redis.url, journal_keep_hours=0).start()
    await one.add(3)
    wait_for_trim(replica, one)
    redis.client.flushall()
    wait_for(lambda: "Redis lacks 3 entries of the run 'asr'" in caplog.text)
    assert "still keeps 0" in caplog.text
    added = await one.add(2)
    wait_for_stream(redis, 2)
    assert one.ids() == ids(added)


def test_trimming_counts_from_the_shipment_and_spares_the_rest(tmp_path):
    journal = Journal(tmp_path)
    for _ in range(4):
        journal.append("writer", records(2))
    journal.sql.execute("UPDATE entries SET written = 100 * (id & 255)")

    def dropped_after_trim(before):
        journal.trim(before)
        return journal.lanes("asr")[0].dropped

    [lane] = journal.lanes("asr")
    assert dropped_after_trim(1000) == 0
    journal.set_shipped(lane, 5)
    assert [dropped_after_trim(before) for before in (99, 350, 1000)] == [0, 3, 5]
    journal.set_shipped(lane, 8, late=True)
    assert [dropped_after_trim(before) for before in (1000, time.time())] == [5, 8]
    journal.close()


async def test_closing_without_redis_says_what_is_left(replica, redis, caplog):
    one = await replica(redis_url=redis.url).start()
    redis.kill()
    await one.add(3)
    await one.stop()
    assert "3 entries are not in Redis yet" in caplog.text
    redis.start()
    await one.start()
    wait_for_stream(redis, 3)
