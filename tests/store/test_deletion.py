"""Deleted runs stay deleted, and their names can be used again."""

import random
import time
from types import SimpleNamespace

import pytest

from earpiece.errors import Unavailable
from earpiece.store import journal, redis_store
from tests.store.entries import ids, scores
from tests.support.gateway import wait_for


async def test_a_deleted_run_is_gone_and_its_name_is_free(replica, either):
    one = await replica(**either).start()
    kept, follower = await one.add(2, "kept"), one.follow()
    for _ in range(3):
        assert ids(await one.add(3)) == follower.ids()
        await one.store.delete_run("asr")
    assert (follower.ids(), one.runs(), follower.resets) == ([], ["kept"], 3)
    await one.store.delete_run("never-was")
    added = await one.add(1)
    await one.stop()
    other = replica(**either) if either else one
    assert (other.ids(), other.ids("kept")) == (ids(added), ids(kept))


async def test_deleting_gives_the_space_back(replica, either):
    one = await replica(**either).start()
    await one.store.append(*scores(40_000))
    kept = await one.add(1, "kept")
    assert one.disk_bytes() > 3_000_000
    await one.store.delete_run("asr")
    wait_for(lambda: one.disk_bytes() < 300_000, what="the files to shrink")
    assert one.ids("kept") == ids(kept)


async def test_a_run_is_not_deleted_by_half_while_redis_is_down(replica, redis):
    one = await replica(redis_url=redis.url).start()
    added = await one.add(2)
    redis.stop()
    with pytest.raises(Unavailable, match="cannot be deleted now"):
        await one.store.delete_run("asr")
    assert one.ids() == ids(added)


@pytest.mark.parametrize("skew", [0, -600, 600])
async def test_another_journal_keeps_only_what_came_after(replica, redis, monkeypatch, skew):
    clock = SimpleNamespace(time=lambda: time.time() + skew)
    for module in (journal, redis_store):
        monkeypatch.setattr(module, "time", clock)
    deleter = await replica(redis_url=redis.url).start()
    cut_off = await replica().start()
    await cut_off.add(3)
    time.sleep(0.5 if skew else 0)  # a clock that is off can be judged only to a round trip
    await deleter.store.delete_run("asr")
    back = replica(data_dir=cut_off.folder, redis_url=redis.url)
    assert (back.ids(), back.runs()) == ([], [])
    time.sleep(0.5 if skew else 0)
    added, follower = await cut_off.add(2), back.follow()
    assert (follower.ids(), back.runs()) == (ids(added), ["asr"])
    await back.start()
    await back.stop()
    assert deleter.ids() == follower.ids() == cut_off.ids() == ids(added)


@pytest.mark.parametrize("comes_back", ["behind", "empty"])
async def test_a_deletion_outlives_redis_losing_it(replica, redis, comes_back):
    deleter, absent = [await replica(redis_url=redis.url).start() for _ in range(2)]
    await absent.add(3)
    await absent.stop()
    if comes_back == "behind":
        redis.save()
    await deleter.store.delete_run("asr")
    added = await deleter.add(2)
    await deleter.stop()
    redis.kill()
    redis.start()
    await absent.start()
    wait_for(lambda: redis.entries("asr") == 3)
    assert deleter.ids() == ids(added)
    await deleter.start()
    wait_for(lambda: absent.ids() == ids(added))
    wait_for(lambda: replica(data_dir=absent.folder).ids() == [])


async def test_an_idle_run_expires_whole_and_a_live_one_stays_whole(replica, either):
    one = await replica(retention_days=3 / 86400, **either).start()
    live = await one.add(2, "live")
    await one.add(2, "idle")
    deadline = time.monotonic() + 30
    while "idle" in one.runs():
        assert time.monotonic() < deadline
        live += await one.add(1, "live")
        time.sleep(0.05)
    assert (one.ids("idle"), one.ids("live")) == ([], ids(live))
    wait_for(lambda: replica(data_dir=one.folder).runs() == ["live"])


@pytest.mark.parametrize("seed", range(3))
async def test_any_order_of_faults_ends_with_each_entry_once(replica, redis, seed):
    chance, expected = random.Random(seed), []
    replicas = [await replica(redis_url=redis.url).start() for _ in range(2)]
    followers = [one.follow() for one in replicas]
    for _ in range(60):
        one, roll = chance.choice(replicas), chance.random()
        if roll < 0.6:
            expected += await one.add(chance.randint(1, 5))
        elif roll < 0.7:
            redis.save()
        elif roll < 0.78:
            redis.kill()
            redis.start()
        elif roll < 0.84:
            redis.client.flushall()
        elif roll < 0.92:
            await one.stop()
            await one.start()
        else:
            await delete(one)
            expected = []
        time.sleep(chance.random() * 0.04)
        for seen in (follower.ids() for follower in followers):
            assert len(seen) == len(set(seen))
    wait_for(lambda: all(follower.ids() == ids(expected) for follower in followers))
    wait_for(lambda: redis.entries("asr") == len(expected))


async def delete(one):
    try:
        await one.store.delete_run("asr")
    except Unavailable:  # on a connection from before Redis's restart
        await one.store.delete_run("asr")
