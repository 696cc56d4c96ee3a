"""Saved columns spare a restart the reading, and never change an answer."""

import asyncio
import shutil
from contextlib import asynccontextmanager, closing

import pytest
from redis import Redis

from earpiece.records import Choice, Planned, Score
from earpiece.reports import cache
from earpiece.reports.cache import RunCache
from earpiece.reports.columns import saved
from earpiece.reports.columns.saved import SavedColumns, keep_saved
from earpiece.store.journal import Journal
from tests.reports.desk import Desk, request
from tests.support.gateway import wait_for


@pytest.fixture(autouse=True)
def small_runs_are_saved(monkeypatch):
    monkeypatch.setattr(cache, "_UNSAVED_ROWS", 10)


def entries(count=20, errors=1, run="r"):
    fields = {"word_errors": errors, "reference_words": 4, "subset": "s", "changes": ("cut",)}
    records = [request(f"é{n}", run=run, seed=2**40 + n, **fields) for n in range(count)]
    records[0].choices = (Choice("stop", word_errors=0), Choice("length", word_errors=2))
    given = {"scores": {"reward": 0.1}, "counts": {"mine": (1, 3)}}
    scores = [Score(run=run, time=r.time, request_id=r.request_id, **given) for r in records]
    return [*records, *scores, Planned(run=run, time=0, model="m", task="unsent")]


def files(desk):
    return list(desk.settings.data_dir.glob("columns/*.columns"))


def restart(desk):
    """Returns the answers after a restart, and the number of entries that were read for them."""
    desk.runs.close()
    desk.runs = RunCache(desk.settings)
    read, pages = desk.runs.reader.read, []
    desk.runs.reader.read = lambda *given: pages.append(read(*given)) or pages[-1]
    return answers(desk), sum(len(page.entries) for page in pages)


def answers(desk):
    return desk.stats(tasks=True, by_subset=True), desk.samples()


def unsaved_answers(desk):
    shutil.rmtree(desk.settings.data_dir / "columns")
    return restart(desk)[0]


def ship(desk):
    with closing(Journal(desk.settings.data_dir)) as journal:
        wait_for(lambda: not (desk.settings.redis_url and journal.backlog()))


@asynccontextmanager
async def with_saved_run(folder, **settings):
    async with Desk(folder / "data", **settings) as desk:
        await desk.write(*entries())
        ship(desk)
        desk.stats()
        assert len(files(desk)) == 1
        yield desk


async def test_a_restart_reads_only_what_is_new(tmp_path, either):
    async with with_saved_run(tmp_path, **either) as desk:
        before = answers(desk)
        assert restart(desk) == (before, 0)
        await desk.write(*entries(3, errors=0))
        found, read = restart(desk)
        assert (found, read) == (unsaved_answers(desk), 7)


async def test_a_damaged_file_is_ignored(tmp_path):
    async with with_saved_run(tmp_path) as desk:
        before, (path,) = answers(desk), files(desk)
        whole = path.read_bytes()
        places = range(0, len(whole), len(whole) // 12)
        flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
        for damaged in (b"", whole[:-1], whole[:50], whole + b"x", *flipped):
            path.write_bytes(damaged)
            assert restart(desk) == (before, 41)
        assert restart(desk) == (before, 0)


async def test_a_file_of_another_layout_is_ignored(tmp_path, monkeypatch):
    async with with_saved_run(tmp_path) as desk:
        monkeypatch.setattr(saved, "LAYOUT", "another")
        assert restart(desk)[1] == 41


async def test_a_run_that_was_made_again_has_nothing_of_the_old_one(tmp_path, either):
    async with with_saved_run(tmp_path, **either) as desk:
        await desk.store.delete_run("r")
        await desk.write(*entries(30, errors=0))
        found, read = restart(desk)
        assert (found, read) == (unsaved_answers(desk), 61)


async def test_a_file_goes_with_its_run(tmp_path, either):
    async with with_saved_run(tmp_path, **either) as desk:
        tidy = SavedColumns(desk.settings.data_dir, desk.runs.reader).tidy
        assert list(tidy()) == ["r"]
        await desk.store.delete_run("r")
        assert (tidy(), files(desk)) == ({}, [])


async def test_a_journal_that_lost_its_end_outdates_the_file(tmp_path):
    async with with_saved_run(tmp_path) as desk:
        with closing(Journal(desk.settings.data_dir)) as journal, journal.writing() as sql:
            sql.execute("UPDATE lanes SET last = 5")
        assert restart(desk)[0][0]["requests"]["total"] == 5


async def test_another_replicas_records_come_from_redis_while_it_has_them(tmp_path, redis):
    async with Desk(tmp_path / "other", redis_url=redis.url) as other:
        await other.write(*entries(600, errors=0))
    async with with_saved_run(tmp_path, redis_url=redis.url) as desk:
        before = answers(desk)
        assert [one["task"] for one in desk.samples(task=["é3", "é599"])] == ["é3", "é599", "é3"]
        assert restart(desk) == (before, 0)
        with Redis.from_url(redis.url) as client:
            client.flushall()
        assert restart(desk)[0][0]["requests"]["total"] == 20


async def test_without_redis_the_journals_samples_are_listed(tmp_path, redis):
    async with Desk(tmp_path / "other", redis_url=redis.url) as other:
        await other.write(request("theirs"))
    async with with_saved_run(tmp_path, redis_url=redis.url) as desk:
        redis.kill()
        assert desk.samples()[0]["task"] == "é0"
        assert restart(desk)[0][0]["requests"]["total"] == 20
        assert len(files(desk)) == 1


async def test_a_record_that_was_trimmed_from_the_journal_is_found_in_redis(tmp_path, redis):
    async with Desk(tmp_path) as local:
        await local.write(*entries())
        before = answers(local)
    async with Desk(tmp_path, redis_url=redis.url) as desk:
        ship(desk)
        with closing(Journal(tmp_path)) as journal:
            journal.trim(float("inf"))
            assert not journal.runs()
        assert restart(desk) == (before, 0)


async def test_the_files_are_bounded_and_leave_the_journal_its_room(tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "MOST_FILES", 2)
    async with with_saved_run(tmp_path) as desk:
        for run in "abc":
            await desk.write(*entries(run=run))
            desk.stats(run)
        assert len(files(desk)) == 2
        tidy = SavedColumns(desk.settings.data_dir, desk.runs.reader).tidy
        monkeypatch.setattr(saved, "MOST_BYTES", max(one.stat().st_size for one in files(desk)))
        tidy()
        assert len(files(desk)) == 1
        monkeypatch.setattr(saved, "has_room", lambda folder, size: False)
        tidy()
        assert (restart(desk)[1], files(desk)) == (41, [])


async def test_a_second_writer_does_not_wait_and_saves_later(tmp_path):
    async with Desk(tmp_path) as desk:
        await desk.write(*entries())
        with SavedColumns(tmp_path, desk.runs.reader).lock("writing"):
            assert (desk.stats()["requests"]["total"], files(desk)) == (20, [])
        desk.stats()
        assert len(files(desk)) == 1


async def test_a_large_run_is_saved_though_nobody_asks(tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "_CHECK_SECONDS", 0.01)
    monkeypatch.setattr(saved, "_UNSAVED_WHEN_QUIET", 40)
    async with Desk(tmp_path) as desk:
        asked = asyncio.Queue()

        async def ask(query):
            list(query.answer(desk.runs))
            asked.put_nowait(query.run)

        await desk.write(*entries(), *entries(10, run="small"))
        saving = asyncio.create_task(keep_saved(desk.settings, ask))
        assert await asyncio.wait_for(asked.get(), 30) == "r"
        await asyncio.sleep(0.2)
        saving.cancel()
        assert (asked.empty(), restart(desk)[1]) == (True, 0)
