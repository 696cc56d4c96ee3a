"""The queue and the folder, beside a real store."""

import asyncio
import random
import shutil
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from earpiece.capture import writer
from earpiece.capture.archive import Archive, QueuedCapture
from earpiece.capture.content import draft_capture
from earpiece.capture.reader import CaptureReader
from earpiece.capture.writer import CaptureWriter
from earpiece.errors import BadRequest, Overloaded, Unavailable
from earpiece.settings import Settings
from earpiece.store.store import Store
from earpiece.wire.request import Request
from earpiece.wire.request.content import AudioBytes
from tests.store.entries import records
from tests.support.gateway import wait_for


def clip(seed, size=100_000):
    return random.Random(seed).randbytes(size)


def draft(*clips, text="Hello"):
    audio = {number: (AudioBytes.of(data), "wav", 1.0) for number, data in enumerate(clips)}
    return draft_capture(Request({"prompt": text}), audio, reply="Hi")


def stored_clips(folder):
    return sorted(path.read_bytes() for path in folder.glob("audio/*/*"))


class Worker:
    def __init__(self, **settings):
        self.settings, self.drops = Settings(**settings), []
        self.store, self.reader = Store(self.settings), CaptureReader(self.settings)
        self.writer = CaptureWriter(self.settings, self.drops.append)
        self.folder = Archive(self.settings).folder

    async def send(self, *clips, run="asr", asks=False, key=None, **fields):
        [record] = records(1, run)
        if asks:
            await self.writer.promise_room(record.request_id, key, sum(map(len, clips)))
        self.writer.add(record.request_id, run, lambda: draft(*clips, **fields), key)
        await self.store.append(record)
        return record.request_id

    async def keep(self, *clips, **fields):
        request_id = await self.send(*clips, **fields)
        # It can be read a moment before the writer has measured the room that is left.
        wait_for(lambda: self.reader.read(request_id) and not self.writer._held.used)
        return request_id


@pytest.fixture
async def worker(tmp_path):
    made = []

    async def start(**settings):
        made.append(one := Worker(**{"data_dir": tmp_path / "data", **settings}))
        await one.store.start()
        one.writer.start()
        return one

    yield start
    for one in made:
        await one.writer.close()
        await one.store.close()


async def test_nothing_is_made_until_something_is_captured(worker):
    one = await worker()
    assert one.reader.read("req_1") is None
    await one.writer.close()
    assert not one.folder.exists()


async def test_workers_store_a_clip_once_and_it_goes_with_its_last_run(worker):
    workers = [await worker() for _ in range(3)]
    sent = [await one.send(clip(1), clip(2), clip(1), text="secret") for one in workers * 10]
    one = workers[0]
    other = await one.keep(clip(2), run="other")
    wait_for(lambda: all(map(one.reader.read, sent)))
    assert stored_clips(one.folder) == sorted([clip(1), clip(2)])
    audio = one.reader.read(sent[0]).audio
    assert [one.reader.audio_path(a).read_bytes() for a in audio] == [clip(1), clip(2), clip(1)]
    await one.store.delete_run("asr")
    again = await one.keep()
    wait_for(lambda: not any(map(one.reader.read, sent)))
    assert stored_clips(one.folder) == [clip(2)]
    assert all(map(one.reader.read, (other, again)))
    assert b"secret" not in (one.folder / "index.sqlite3").read_bytes()
    assert [one.drops for one in workers] == [[]] * 3


async def test_retention_takes_the_content_too(worker):
    one = await worker(retention_days=1.5 / 86400)
    request_id = await one.keep(clip(1))
    wait_for(lambda: not one.reader.read(request_id))
    assert stored_clips(one.folder) == []


async def test_a_replica_that_was_away_follows_a_deletion(worker, redis_server, tmp_path):
    away = await worker(redis_url=redis_server.url)
    request_id = await away.keep(clip(1))
    await away.writer.close()
    other = await worker(redis_url=redis_server.url, data_dir=tmp_path / "other")
    await other.store.delete_run("asr")
    back = await worker(redis_url=redis_server.url)
    wait_for(lambda: not back.reader.read(request_id))
    assert stored_clips(back.folder) == []


async def test_the_oldest_go_first_and_a_clip_in_use_stays(worker):
    one = await worker(capture="always", capture_max_mb=0.5)
    sent = [await one.keep(clip(0), clip(number)) for number in range(1, 7)]
    assert [bool(one.reader.read(request_id)) for request_id in sent] == [False] * 3 + [True] * 3
    assert stored_clips(one.folder) == sorted(map(clip, (0, 4, 5, 6)))
    await one.send(clip(9, 600_000))
    wait_for(lambda: one.drops == ["too_large"])
    assert one.reader.read(sent[3])


async def test_what_was_asked_for_is_never_evicted(worker):
    one = await worker(capture="always", capture_max_mb=0.5)
    asked = [await one.keep(clip(0), asks=True)]
    others = [await one.keep(clip(number)) for number in range(1, 6)]
    asked += [await one.keep(clip(number), asks=True) for number in range(6, 9)]
    with pytest.raises(BadRequest, match="no room"):
        await one.send(clip(9), asks=True)
    await one.send(clip(10))
    wait_for(lambda: one.drops == ["folder_full"])
    assert not any(map(one.reader.read, others))
    await (await worker(capture="always", capture_max_mb=0.1)).writer.close()
    assert stored_clips(one.folder) == sorted(map(clip, (0, 6, 7, 8)))
    assert all(map(one.reader.read, asked))


async def test_small_unasked_captures_do_not_open_a_full_folder(worker):
    one = await worker(capture="always", capture_max_mb=0.25)
    refused = 0
    for number in range(6):
        await one.send()
        await asyncio.sleep(0.15)
        try:
            await one.keep(clip(number), asks=True)
        except BadRequest:
            refused += 1
    assert refused >= 3


async def test_a_lowered_cap_is_applied_at_the_start(worker):
    one = await worker(capture="always")
    sent = [await one.keep(clip(number)) for number in range(4)]
    await (await worker(capture="always", capture_max_mb=0.25)).writer.close()
    assert [bool(one.reader.read(request_id)) for request_id in sent] == [False, False, True, True]


async def test_an_index_of_version_1_is_kept_whole_and_shows_no_secret(worker):
    one = await worker()
    old = await one.keep(clip(1), text="See URL")
    await one.writer.close()
    with closing(sqlite3.connect(one.folder / "index.sqlite3")) as sql:
        sql.executescript(
            "DROP TABLE evictable; PRAGMA user_version = 1; PRAGMA auto_vacuum = FULL;"
            "UPDATE captures SET json = CAST(replace(json, 'URL', 'http://a:pw@b/') AS BLOB)"
        )
    two = await worker(capture="always", capture_max_mb=0.25)
    newer = [await two.keep(clip(number)) for number in (2, 3)]
    assert [bool(two.reader.read(request_id)) for request_id in newer] == [False, True]
    assert two.reader.read(old).messages == [{"role": "user", "content": "See http://b/"}]


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_captures_and_deletions_keeps_to_the_cap(tmp_path, seed):
    dice, settings = random.Random(seed), Settings(data_dir=tmp_path, capture_max_mb=0.25)
    settings.capture = "always"
    archive, reader = Archive(settings), CaptureReader(settings)
    for number in range(40):
        clips = [clip(n, 10_000 * n) for n in dice.choices(range(1, 7), k=dice.randrange(3))]
        content = draft(*clips, text="x" * dice.randrange(40_000))
        assert (
            archive.add([QueuedCapture(str(number), dice.choice("ab"), number, content, False)])
            == []
        )
        assert reader.read(str(number))
        if dice.random() < 0.2:
            archive.delete([(dice.choice("ab"), number - dice.randrange(3))])
        kept = filter(None, (reader.read(str(n)) for n in range(number + 1)))
        used = {reader.audio_path(audio) for capture in kept for audio in capture.audio}
        assert set(archive.folder.glob("audio/*/*")) == used
        files = [path for path in archive.folder.rglob("*") if path.is_file()]
        assert sum(path.stat().st_size for path in files) <= 2**18


async def test_a_slow_disk_costs_only_what_outgrows_the_queue(worker, monkeypatch):
    monkeypatch.setattr(writer, "QUEUE_BYTES", 650_000)
    monkeypatch.setattr(writer, "_WAIT_SECONDS", 0.2)
    one, released, add = await worker(), threading.Event(), Archive.add
    await one.keep(asks=True)
    await asyncio.sleep(0.1)
    monkeypatch.setattr(Archive, "add", lambda *given: released.wait() and add(*given))
    deleted = await one.send(clip(0), run="deleted")
    sent = [await one.send(clip(number)) for number in range(1, 5)]
    sent.append(await one.send(clip(5), key="another"))
    sent.append(await one.send(clip(6, 400_000), key="a third", asks=True))
    with pytest.raises(Overloaded, match="does not keep up"):
        await one.send(clip(7), asks=True)
    await one.store.delete_run("deleted")  # while its capture is still queued
    released.set()
    await one.writer.close()
    assert one.drops == ["queue_full"] * 2
    assert [i for i in (deleted, *sent) if not one.reader.read(i)] == [deleted, *sent[2:4]]


async def test_the_last_of_a_disk_is_left_to_the_journal(worker, monkeypatch, caplog):
    one, usage = await worker(), shutil.disk_usage(".")
    nearly_full = usage._replace(total=1 << 40, free=(256 << 20) + 50_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    await one.send(clip(1))
    await one.keep(clip(2, 1000))
    wait_for(lambda: one.drops == ["disk_full"] and "kept for the journal" in caplog.text)
    with pytest.raises(BadRequest, match="Free some space"):
        await one.send(clip(1), asks=True)


async def test_a_start_removes_what_a_crash_left(worker):
    one = await worker()
    request_id = await one.keep(clip(1))
    stray = Archive(one.settings).clip_path("f" * 32)
    stray.parent.mkdir(exist_ok=True)
    stray.write_bytes(b"half")
    await worker()
    wait_for(lambda: not stray.exists())
    assert (bool(one.reader.read(request_id)), stored_clips(one.folder)) == (True, [clip(1)])


async def test_a_damaged_index_is_named_and_removing_it_mends_it(worker):
    one = await worker()
    request_id = await one.keep(clip(1))
    (one.folder / "index.sqlite3").write_text("Not a database. " * 100)
    with pytest.raises(Unavailable, match="Cannot read the captured content"):
        one.reader.read(request_id)
    await one.send()
    wait_for(lambda: one.drops == ["error"])
    shutil.rmtree(one.folder)
    await one.keep(clip(1))


async def test_a_reader_waits_for_a_write_that_is_under_way(worker):
    one = await worker()
    reading = asyncio.create_task(asyncio.to_thread(one.reader.size, "a", ended=time.time() + 60))
    await asyncio.sleep(0.05)
    one.writer.add("a", "asr", draft)
    assert await reading == len(draft().json)
