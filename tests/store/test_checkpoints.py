"""A checkpoint never runs beside a commit, which SQLite before 3.51.3 could then lose."""

import sqlite3
from contextlib import closing

import pytest

from earpiece.store import database
from earpiece.store.journal import Journal
from earpiece.store.limits import RateCounter
from earpiece.store.maintenance import checkpoint, sweep
from earpiece.store.writer import append_bulk
from tests.store.entries import records


@pytest.fixture
def journals(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.05)
    with closing(Journal(tmp_path)) as one, closing(Journal(tmp_path)) as other:
        one.append("writer", records(100))
        yield one, other


def test_a_checkpoint_does_nothing_while_another_connection_writes(journals):
    writer, maintenance = journals
    before = writer.path.read_bytes()
    with writer.writing(), pytest.raises(sqlite3.OperationalError, match="locked"):
        checkpoint(maintenance)
    assert writer.path.read_bytes() == before
    checkpoint(maintenance)
    assert writer.path.read_bytes() != before


def test_nothing_is_written_during_a_checkpoint(journals):
    one, maintenance = journals
    one.append("writer", records(100, "old"))
    one.delete("old")
    folder, [lane] = one.path.parent, one.lanes("asr")
    with closing(Journal(folder, inline=True)) as inline, maintenance.no_writer():
        for write in (
            lambda: inline.append("writer", records(1)),
            lambda: append_bulk(folder, records(1)),
            lambda: one.set_shipped(lane, 1),
            lambda: one.delete("asr"),
            lambda: sweep(one, 1),
        ):
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                write()


def test_rate_limits_keep_their_counts_and_use_no_write_ahead_log(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "limits.sqlite3")) as sql:
        sql.execute("PRAGMA journal_mode = WAL")
    with closing(RateCounter(path)) as one, closing(RateCounter(path)) as other:
        assert [bool(counter.take("key", 2, 0)) for counter in (one, other, one)] == [0, 0, 1]
        assert not list(tmp_path.glob("*-wal"))
