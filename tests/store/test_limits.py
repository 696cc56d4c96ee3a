import asyncio
from collections import deque

from hypothesis import given
from hypothesis import strategies as st

from earpiece.store import limits


async def granted(stores, count, per_minute, name="key"):
    waits = await asyncio.gather(*(one.store.take(name, per_minute) for one in stores * count))
    assert all(0 <= wait <= 60 for wait in waits)
    return waits.count(0)


@given(st.lists(st.floats(0, 40), max_size=60), st.integers(1, 6))
def test_no_minute_holds_more_than_the_limit_and_waits_are_true(gaps, per_minute):
    counts, now, allowed = limits.RateCounter(":memory:"), 1000.0, deque(maxlen=per_minute)
    for gap in gaps:
        now += gap
        if wait := counts.take("key", per_minute, now):
            assert len(allowed) == per_minute
            assert allowed[0] > now - 61
            now += wait + 1e-6
            assert counts.take("key", per_minute, now) == 0
        assert len(allowed) < per_minute or allowed[0] <= now - 60
        allowed.append(now)
    counts.close()


async def test_workers_share_a_limit_without_redis(replica, tmp_path):
    workers = [await replica(data_dir=tmp_path / "shared").start() for _ in range(3)]
    assert await granted(workers, 20, per_minute=25) == 25
    assert await granted(workers, 1, per_minute=25, name="other") == 3


async def test_a_broken_file_leaves_each_worker_its_own_count(replica, caplog):
    one = await replica().start()
    (one.folder / "limits.sqlite3").write_text("Not a database. " * 100)
    assert await granted([one], 9, per_minute=4) == 4
    assert caplog.text.count("limits.sqlite3") == 1


async def test_replicas_share_a_limit_through_redis(replica, redis, monkeypatch):
    monkeypatch.setattr(limits, "_REDIS_WAIT_SECONDS", 30)
    replicas = [await replica(redis_url=redis.url).start() for _ in range(3)]
    for one in replicas:
        one.wait_for_redis(up=True)
    assert await granted(replicas, 20, per_minute=25) == 25
    assert 30 < await replicas[0].store.take("key", 25) <= 60
    assert await granted(replicas, 1, per_minute=25, name="other") == 3


async def test_counts_in_redis_lapse_after_a_minute(replica, redis):
    one = await replica(redis_url=redis.url).start()
    one.wait_for_redis(up=True)
    await one.store.take("key", 10)
    [key] = redis.client.keys("earpiece:v1:limit:*")
    now = redis.client.time()[0]
    backdate = "redis.call('SET', KEYS[1], cmsgpack.pack({{ARGV[1] - 61, 5}, {ARGV[1] - 20, 7}}))"
    redis.client.eval(backdate, 1, key, now)
    assert await granted([one], 9, per_minute=10) == 3
    assert 20 < await one.store.take("key", 10) <= 40
    assert 0 < redis.client.ttl(key) <= 61


async def test_a_redis_that_hangs_brings_no_fresh_allowance(replica, redis):
    one = await replica(redis_url=redis.url).start()
    one.wait_for_redis(up=True)
    assert await granted([one], 6, per_minute=10) == 6
    redis.pause()
    assert await granted([one], 20, per_minute=10) == 4
    redis.kill()
