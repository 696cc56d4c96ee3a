"""Runs that earlier releases stored open whole. Never make these files anew.

Each folder holds one run as that commit's gateway left it, in its journal and in Redis (as the
commands that restore it on any version), and what that gateway's /stats said. The model `rough`
was refused one task, and `exact` had one outage.
"""

import json
import re
import shutil
from contextlib import ExitStack

import pytest

from tests.reports.desk import Desk
from tests.support.redis import RedisServer
from tests.support.shared import ROOT

# What counts a refusal as wrong, and our own intervals.
CHANGED = re.compile(r"corpus_|_across_tasks/|@")


@pytest.mark.parametrize("store", ["journal", "redis"])
@pytest.mark.parametrize("commit", ["4fa91f9", "68dcee7"])
async def test_a_stored_run_opens_whole(tmp_path, commit, store):
    files = ROOT / "tests" / "data" / f"runs-{commit}"
    with ExitStack() as stack:
        settings = {}
        if store == "redis":
            redis = RedisServer(tmp_path / "redis").start()
            stack.callback(redis.kill)
            for line in (files / "redis.jsonl").read_text().splitlines():
                redis.client.execute_command(*json.loads(line))
            settings["redis_url"] = redis.url
        else:
            shutil.copy(files / "journal.sqlite3", tmp_path)
        async with Desk(tmp_path, **settings) as desk:
            found, listed = desk.stats("asr"), desk.samples("asr")

    said = json.loads((files / "stats.json").read_text())
    assert said["requests"].items() <= found["requests"].items()
    assert (found["partial"], len(listed)) == (False, 17)
    for old, new in zip(said["agent_metrics"], found["agent_metrics"], strict=True):
        assert old.pop("agent_ref") == new["agent_ref"]
        kept = {key: old[key] for key in old if not CHANGED.search(key) and key != "group_count"}
        assert {key: new[key] for key in kept} == pytest.approx(kept)
    exact, rough = found["agent_metrics"]
    assert (exact["corpus_wer"], exact["mean_across_tasks/reward"]) == (0, 1)
    assert rough["corpus_wer"] == pytest.approx((0 + 2 + 1 + 4) / (5 + 4 + 6 + 4))
    assert rough["mean_across_tasks/reward"] == 1 / 4
    assert found["samples"]["causes"] == {"400 context_length_exceeded": 2, "500 crashed": 1}
