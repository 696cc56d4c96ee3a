"""`earpiece export` keeps every field, and says when it may lack records."""

import csv
import io
import json
import resource
import subprocess
import sys
from contextlib import closing

import msgspec
import pytest

from earpiece.records import Choice, Record
from earpiece.store.journal import Journal
from tests.reports.desk import request
from tests.support.gateway import clean_environment, wait_for
from tests.support.shared import ROOT


def export(folder, *flags):
    command = [sys.executable, "-m", "earpiece", "export", *flags]
    env = clean_environment()
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def test_a_table_has_every_field_as_text_or_a_number(tmp_path):
    required = {"request_id": "a", "run": "r", "time": 1.5, "route": "chat", "status": 200}
    record = Record(**required, outcome="ok", flags=("loop", "x"), sampling={"top_p": 0.5})
    with closing(Journal(tmp_path)) as journal:
        journal.append("writer", [record])
    table = export(tmp_path, "--data-dir", ".", "--format", "csv").stdout
    [row] = csv.DictReader(io.StringIO(table))
    assert set(row) ^ set(Record.__struct_fields__) == {"choice", "choices"}
    assert (row["flags"], json.loads(row["sampling"])) == ("loop,x", {"top_p": 0.5})
    assert (row["captured"], row["changes"], row["subset"]) == (row["stream"], "", "")
    line = export(tmp_path, "--data-dir", ".").stdout
    assert msgspec.json.decode(line, type=Record) == record


def test_each_choice_has_a_line_and_the_usage_stands_once(tmp_path):
    choices = Choice("stop", word_errors=0), Choice("length", word_errors=3)
    record = request(choices=choices, word_errors=0, total_tokens=9)
    with closing(Journal(tmp_path)) as journal:
        journal.append("writer", [record])
    table = csv.DictReader(
        io.StringIO(export(tmp_path, "--data-dir", ".", "--format", "csv").stdout)
    )
    names = "choice", "finish_reason", "word_errors", "total_tokens"
    found = [[row[name] for name in names] for row in table]
    assert found == [["0", "stop", "0", "9"], ["1", "length", "3", ""]]


def test_the_manual_explains_every_field():
    manual = (ROOT / "docs" / "records.md").read_text()
    assert [name for name in Record.__struct_fields__ if f"`{name}`" not in manual] == []


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux limits another process")
def test_every_view_says_what_a_full_disk_kept_from_it_also_after_a_kill(serve, upstream):
    gateway = serve(upstream=upstream.url, log_level="warning")
    gateway.chat()
    assert gateway.stats()["requests"]["total"] == 1
    limit = resource.RLIMIT_FSIZE
    resource.prlimit(gateway.process.pid, limit, (4096, resource.getrlimit(limit)[1]))
    assert [gateway.chat().status_code for _ in range(3)] == [200] * 3

    def every_view_says(cause):
        assert any(cause in warning for warning in gateway.stats()["warnings"])
        assert cause in gateway.http.get("/records?run=default").headers["x-earpiece-gaps"]
        for source in (["--gateway", gateway.url], ["--data-dir", "data"]):
            result = export(gateway.folder, "default", *source)
            assert (result.returncode, len(result.stdout.splitlines())) == (1, 1)
            assert cause in " ".join(result.stderr.split())

    every_view_says("lacks 3 records so far")
    gateway.kill()
    gateway.start()
    wait_for(lambda: len(list((gateway.folder / "data" / "workers").iterdir())) == 1)
    every_view_says("3 records were lost")
