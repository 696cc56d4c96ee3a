"""Each way in which a view can lack records, and that it says so for just as long as it does."""

import asyncio
import resource
import shutil
import threading
import time
from contextlib import contextmanager

import pytest

from earpiece.store import shipper, writer
from earpiece.store.gaps import causes, heartbeats, losses
from earpiece.store.journal import Journal
from earpiece.store.redis_store import RedisMemory, RedisStore
from tests.store.entries import ids, records
from tests.support.gateway import wait_for


@contextmanager
def file_size_limit(size=2048):
    """The journal cannot grow, as on a full disk. A status file can still be overwritten."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


async def until(condition):
    return await asyncio.to_thread(wait_for, condition)


async def add_singly(one, count, run="asr"):
    for record in records(count, run):
        await one.store.append(record)


def wait_for_trim(replica, one):
    journal_only = replica(data_dir=one.folder)
    wait_for(lambda: journal_only.ids() == [], what="the journal to be trimmed")


async def test_records_that_wait_in_memory_are_counted_for_their_run(replica):
    one = await replica().start()
    await one.add(1, "other")
    with file_size_limit():
        await add_singly(one, 3)
        seen = one.gaps(), one.gaps("other"), one.reader.runs().partial
    assert seen[0].startswith("the journal cannot be written")
    assert seen[0].endswith("lacks 3 records so far")
    assert seen[1:] == ("", True)
    await until(lambda: not one.gaps())
    assert (len(one.ids()), one.reader.runs().gaps) == (3, ())


@pytest.mark.parametrize(("size", "runs"), [(0, 1), (2048, 60)])
async def test_a_status_that_cannot_name_its_runs_puts_all_in_doubt(replica, size, runs):
    one = await replica().start()
    with file_size_limit(size):
        for number in range(runs):
            await add_singly(one, 1, str(number))
        seen = one.gaps(str(runs - 1))
    assert "lacks some records" in seen
    await until(lambda: not one.gaps(str(runs - 1)))


async def test_a_loss_stays_with_its_run_on_every_replica(replica, either, monkeypatch):
    monkeypatch.setattr(writer, "MOST_KEPT", 4)
    one = await replica(**either).start()
    with file_size_limit():
        await add_singly(one, 7)
    lost = "3 records were lost, because the journal could not be written"
    await until(lambda: one.gaps() == lost)
    await one.stop()
    other = replica(**either) if either else one
    assert (len(other.ids()), other.gaps(), other.gaps("other")) == (4, lost, "")
    await one.start()
    await one.store.delete_run("asr")
    await one.add(1)
    assert (one.gaps(), other.gaps()) == ("", "")


async def test_a_disk_that_hangs_does_not_grow_the_queue(replica, monkeypatch):
    monkeypatch.setattr(writer, "MOST_KEPT", 4)
    one, released, append = await replica().start(), threading.Event(), Journal.append

    def hang(journal, *arguments):
        assert threading.current_thread() is not threading.main_thread()  # leaves it to the thread
        released.wait()
        append(journal, *arguments)

    monkeypatch.setattr(Journal, "append", hang)
    first = [asyncio.create_task(one.store.append(record)) for record in records(4)]
    await asyncio.sleep(0.05)
    await add_singly(one, 2)
    health = one.store.health()
    released.set()
    assert (await asyncio.gather(*first), health.unwritten) == ([False] * 4, 4)
    await until(lambda: one.gaps().startswith("2 records were lost"))
    assert len(one.ids()) == 4


async def test_a_removed_journal_is_a_loss(replica):
    one = await replica().start()
    await one.add(2)
    shutil.rmtree(one.folder.rename(one.folder.with_name("gone")))
    await one.add(1)
    assert one.gaps() == "2 records were lost, because the journal's file was removed or replaced"


@pytest.mark.parametrize("rebooted", [False, True])
async def test_a_killed_worker_is_a_loss_only_if_its_machine_stopped(
    replica, monkeypatch, rebooted
):
    monkeypatch.setattr(losses, "_boot_id", lambda: "first")
    one = await replica().start()
    await one.add(1, "finished")
    time.sleep(0.02)
    status = losses.StatusFile(one.folder, "killed")
    time.sleep(0.02)
    await one.add(1)
    await one.stop()
    status.close(keep=True)
    monkeypatch.setattr(losses, "_boot_id", lambda: "second" if rebooted else "first")
    before = one.gaps()
    await one.start()
    await until(lambda: not (one.folder / "workers" / "killed").exists())
    assert (one.gaps(), one.gaps("finished")) == (before, "")
    assert before.startswith("some records may be lost") if rebooted else not before


async def test_what_redis_lost_after_trimming_is_known_to_all(replica, redis):
    one = await replica(redis_url=redis.url, journal_keep_hours=0).start()
    await one.add(3)
    wait_for_trim(replica, one)
    assert one.gaps() == ""
    assert "moved 3 records to Redis, and no redis_url" in replica(data_dir=one.folder).gaps()
    await one.stop()
    redis.client.flushall()
    lost = "3 records were lost, because Redis lost them after they had left the journal"
    assert one.gaps() == lost  # with no gateway running
    assert one.reader.gaps("asr") == (("records_lost", lost),)
    await one.start()
    added, other = await one.add(2), replica(redis_url=redis.url)
    wait_for(lambda: other.ids() == ids(added) and other.gaps() == lost)
    assert one.gaps() == lost


async def test_deleted_entries_are_no_loss(replica, redis):
    one, other = [await replica(redis_url=redis.url).start() for _ in range(2)]
    await one.add(3)
    await one.stop()
    await other.store.delete_run("asr")
    added = records(2)
    journal = Journal(one.folder)
    [(name,)] = journal.sql.execute("SELECT writer FROM lanes")
    journal.append(name, added)  # the same lane goes on after the deletion
    journal.close()
    await one.start()
    wait_for(lambda: redis.entries("asr") == 2)
    redis.client.flushall()
    wait_for(lambda: redis.entries("asr") == 2)
    assert (one.ids(), one.gaps(), other.gaps()) == (ids(added), "", "")


async def test_a_replica_that_is_cut_off_from_redis_is_named(replica, redis, monkeypatch):
    monkeypatch.setattr(heartbeats, "_SILENT_SECONDS", 1.5)
    rights = ["ACL", "SETUSER", "far", "on", ">secret", "~*"]
    redis.client.execute_command(*rights, "+@all")
    far = await replica(redis_url=f"redis://far:secret@{redis.host}").start()
    near = replica(redis_url=redis.url)
    added = await far.add(1)
    wait_for(lambda: b'"asr"' in b"".join(redis.client.hvals("earpiece:v1:gateways")))
    redis.client.execute_command(*rights, "-@all")
    added += await far.add(2)
    wait_for(lambda: "has not reached Redis since" in near.gaps())
    assert near.reader.runs().partial
    with monkeypatch.context() as later:
        later.setattr(causes, "_PRESUMED_DEAD_SECONDS", 0)
        assert (bool(near.gaps()), near.gaps("new")) == (True, "")
    redis.client.execute_command(*rights, "+@all")
    wait_for(lambda: near.ids() == ids(added) and not near.gaps())
    await far.stop()
    assert not redis.client.exists("earpiece:v1:gateways")


async def test_a_replica_with_a_full_disk_is_named(replica, redis):
    full, other = await replica(redis_url=redis.url).start(), replica(redis_url=redis.url)
    with file_size_limit():
        await add_singly(full, 2)
        await until(lambda: "has not shipped 2 records" in other.gaps())
    await until(lambda: len(other.ids()) == 2 and not other.gaps())


@pytest.mark.parametrize("may_ask", [True, False])
async def test_an_evicting_redis_is_not_refilled_for_ever(
    replica, redis, monkeypatch, caplog, may_ask
):
    monkeypatch.setattr(heartbeats, "_LAG_SECONDS", 0)
    if not may_ask:
        monkeypatch.setattr(shipper, "_SUSPICIOUS_LOSSES", 2)
        redis.client.execute_command("ACL", "SETUSER", "lab", "on", ">pw", "~*", "+@all", "-info")
    redis.client.config_set("maxmemory-policy", "allkeys-lru")
    redis.client.config_set("maxmemory", redis.client.info()["used_memory"] + 1_000_000)
    url = redis.url if may_ask else f"redis://lab:pw@{redis.host}"
    one, other = await replica(redis_url=url).start(), replica(redis_url=url)
    added = {run: ids(await one.add(4000, run)) for run in "abcd"}
    wait_for(lambda: "Shipping pauses" in caplog.text)
    one.wait_for_redis(up=False)
    sent = redis.client.info("commandstats")["cmdstat_xadd"]["calls"]
    time.sleep(1.5)
    assert redis.client.info("commandstats")["cmdstat_xadd"]["calls"] == sent
    assert one.store.health().backlog
    assert {run: one.ids(run) for run in added} == added
    assert all(other.gaps(run) for run in added if other.ids(run) != added[run])
    if may_ask:
        assert "may evict records, as its policy is allkeys-lru" in caplog.text
        redis.client.config_set("maxmemory", 0)
        wait_for(lambda: all(other.ids(run) == added[run] and not other.gaps(run) for run in added))


def test_a_policy_that_evicts_only_expiring_keys_is_harmless(redis):
    redis.client.config_set("maxmemory", 1 << 30)
    redis.client.config_set("maxmemory-policy", "volatile-lru")
    store = RedisStore(redis.url)
    assert store.memory() == RedisMemory()
    store.close()
