"""Writing and reading, mostly without Redis."""

import asyncio
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from earpiece.errors import Unavailable, UsageError
from earpiece.records import decode_entry
from earpiece.settings.model import Settings
from earpiece.store import database, maintenance, writer
from earpiece.store.store import Store
from tests.store.entries import ODD_RUNS, ids, records, scores
from tests.support.gateway import wait_for


def connect(folder):
    return closing(sqlite3.connect(folder / "journal.sqlite3", isolation_level=None))


@contextmanager
def full_disk():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


async def until(condition):
    await asyncio.to_thread(wait_for, condition)


async def test_entries_come_back_as_they_went_in(replica, either):
    one = await replica(**either).start()
    follower, first, second = one.follow(), records(3) + scores(3), records(2)
    assert follower.read() == []
    assert await one.store.append(*first)
    assert follower.read() == first
    assert await one.store.append(*second)
    assert follower.read() == follower.read() == first + second
    assert follower.resets == 0
    await one.stop()
    assert one.follow().read() == first + second


async def test_a_run_may_have_any_name(replica, either):
    one = await replica(**either).start()
    added = {run: await one.add(2, run) for run in ODD_RUNS}
    await one.stop()
    other = replica(**either) if either else one
    assert other.runs() == ODD_RUNS[::-1]
    for run in ODD_RUNS:
        assert other.follow(run).read() == added[run]


async def test_a_lone_surrogate_does_not_cost_the_record(replica):
    one = await replica().start()
    added = await one.add(1, "a\udc80")
    assert one.ids("a\udc80") == one.ids("a?") == ids(added)


async def test_workers_share_a_journal(replica, tmp_path):
    workers = [replica(data_dir=tmp_path / "shared") for _ in range(3)]
    await asyncio.gather(*(one.start() for one in workers))
    added = await asyncio.gather(*(one.add(1) for one in workers * 100))
    assert workers[0].ids() == ids(record for [record] in added)


def test_processes_can_make_the_journal_at_the_same_moment(tmp_path):
    script = (
        "import sys, pathlib; from earpiece.store.database import Database; print(flush=True)\n"
        "for line in sys.stdin: Database(pathlib.Path(line.strip())).close(); print(flush=True)"
    )
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    racers = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(3)]
    for number in range(20):
        assert [racer.stdout.readline() for racer in racers] == [b"\n"] * 3
        for racer in racers:
            racer.stdin.write(f"{tmp_path / str(number)}\n".encode())
    assert [racer.communicate()[0] for racer in racers] == [b"\n"] * 3
    for number in range(20):
        with connect(tmp_path / str(number)) as sql:
            modes = "SELECT * FROM pragma_journal_mode, pragma_auto_vacuum"
            assert sql.execute(modes).fetchone() == ("wal", 2)


async def test_a_cancelled_append_is_still_written_before_the_close(replica):
    one, added = await replica().start(), records(1)
    task = asyncio.create_task(one.store.append(*added))
    await asyncio.sleep(0)
    task.cancel()
    await one.stop()
    assert one.ids() == ids(added)


async def test_anothers_lock_holds_up_the_append_and_not_the_loop(replica):
    one = await replica().start()
    with connect(one.folder) as other:
        other.execute("BEGIN IMMEDIATE")
        task = asyncio.create_task(one.add(1))
        await asyncio.sleep(0.05)
        assert not task.done()
        other.execute("COMMIT")
    assert ids(await task) == one.ids()


async def test_a_lock_that_is_never_given_up_loses_nothing(replica, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.05)
    one, added = await replica().start(), records(2)
    with connect(one.folder) as other:
        other.execute("BEGIN IMMEDIATE")
        assert not await one.store.append(*added)
        assert "locked" in one.store.health().journal_error
    await until(lambda: one.store.health().journal_error is None)
    assert one.ids() == ids(added)


async def test_a_large_batch_appears_whole_and_lets_records_pass(replica):
    one = await replica().start()
    batch = scores(50_000) + scores(50_000, "other")
    task = asyncio.create_task(one.store.append(*batch))
    passed, follower, sizes = 0, one.follow(), set()
    while not task.done():
        passed += len(await one.add(1, "live"))
        sizes.add(len(follower.read()))
    assert task.result()
    assert follower.read() + one.follow("other").read() == batch
    assert sizes <= {0, 50_000}
    assert len(one.ids("live")) == passed > 3


async def test_a_batch_in_blocks_is_stored_whole_or_not_at_all(replica):
    one, ours, others = await replica().start(), scores(30), scores(20, "other")
    counts, blocks = {"asr": 30, "other": 20}, [ours[:10] + others, ours[10:]]
    with full_disk():
        assert not await one.store.append_blocks(counts, iter(blocks))
    assert one.follow().read() == []
    assert await one.store.append_blocks(counts, iter(blocks))
    assert (one.follow().read(), one.follow("other").read()) == (ours, others)


async def test_a_peek_gives_a_few_entries(replica, either):
    one = await replica(**either).start()
    added = await one.add(30)
    await one.stop()
    reader = (replica(**either) if either else one).reader
    assert list(map(decode_entry, reader.peek("asr", 5))) == added[:5]
    assert reader.peek("other") == []


async def test_a_batch_cut_short_by_a_crash_is_never_seen_and_is_erased(replica, monkeypatch):
    one = await replica().start()
    monkeypatch.setattr(writer, "_publish", lambda *_: None)
    writer.append_bulk(one.folder, scores(6000))
    added = await one.add(1)
    assert one.follow().read() == added
    with connect(one.folder) as sql:
        assert sql.execute("SELECT count(*) FROM entries").fetchone() == (6001,)
        sql.execute("UPDATE garbage SET due = due - 3600")
        wait_for(lambda: sql.execute("SELECT count(*) FROM entries").fetchone() == (1,))
    assert one.follow().read() == added


async def test_a_full_disk_keeps_entries_until_there_is_room(replica, caplog):
    one, batch, single = await replica().start(), records(6000), records(1)
    with full_disk():
        written = [await one.store.append(*batch), await one.store.append(*single)]
        health, seen = one.store.health(), one.ids()
        with pytest.raises(Unavailable, match="not deleted"):
            await one.store.delete_run("asr")
    assert (written, health.unwritten, seen) == ([False, False], 6001, [])
    assert f"journal.sqlite3: {health.journal_error}. Is the disk full?" in caplog.text
    await until(lambda: one.store.health() == (0, None, 0, None))
    added = await one.add(1)
    assert one.ids() == ids(batch + single + added)


async def test_memory_for_unwritten_entries_is_bounded_and_the_loss_is_logged(
    replica, monkeypatch, caplog
):
    monkeypatch.setattr(writer, "MOST_KEPT", 10)
    one, added = await replica().start(), records(13)
    with full_disk():
        for record in added:
            await one.store.append(record)
        health = one.store.health()
    assert health.unwritten == 10
    await until(lambda: "Entries lost: 3" in caplog.text)
    assert one.ids() == ids(added[:10])


async def test_the_log_is_emptied_under_steady_writing(replica, monkeypatch):
    monkeypatch.setattr(maintenance, "_LOG_BYTES", 200_000)
    one = await replica().start()
    added, sizes = [], [0]
    async with asyncio.timeout(30):
        while not sizes[-1] < max(sizes) > 200_000:
            added += await one.add(1)
            sizes.append((one.folder / "journal.sqlite3-wal").stat().st_size)
    assert one.ids() == ids(added)


async def test_records_go_to_a_new_journal_if_the_folder_is_removed(replica, caplog):
    one = await replica().start()
    follower = one.follow()
    assert ids(await one.add(2)) == follower.ids()
    one.folder.rename(one.folder.with_name("gone"))
    shutil.rmtree(one.folder.with_name("gone"))
    added = await one.add(3)
    assert follower.ids() == ids(added)
    assert "removed or replaced" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("PRAGMA user_version = 2", "has format 2, and this Earpiece reads up to format 1"),
        ("PRAGMA application_id = 0", "another program's database"),
    ],
)
async def test_a_file_that_is_not_ours_to_read_is_refused_untouched(tmp_path, change, message):
    database.Database(tmp_path).close()
    with connect(tmp_path) as sql:
        sql.execute(change)
    before = (tmp_path / "journal.sqlite3").read_bytes()
    with pytest.raises(UsageError, match=message):
        await Store(Settings(data_dir=tmp_path)).start()
    assert (tmp_path / "journal.sqlite3").read_bytes() == before


@pytest.mark.parametrize("in_the_way", ["data", "data/journal.sqlite3"])
async def test_a_bad_data_dir_is_named(tmp_path, in_the_way):
    (tmp_path / in_the_way).parent.mkdir(exist_ok=True)
    (tmp_path / in_the_way).write_text("Not a database. " * 100)
    with pytest.raises(UsageError, match=f"Cannot keep records in {tmp_path}/data: .*--data-dir"):
        await Store(Settings(data_dir=tmp_path / "data")).start()
