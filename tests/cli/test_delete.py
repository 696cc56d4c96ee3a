"""`earpiece delete`, with and without a running gateway."""

import pytest

from tests.support.audio import speechlike
from tests.support.chat import audio_part
from tests.support.gateway import wait_for
from tests.support.scripted_runs import post_scores, running_gateway, send

SECRET = "confidential"


def fill(gateway, run):
    """Enough rows for the run's columns to be saved."""
    options = {"audio": audio_part(speechlike(1)), "capture": True}
    id_ = send(gateway, run, task=SECRET, orders={"say": SECRET}, **options)
    post_scores(gateway, run, [("m", f"{SECRET}-{n}", 0, {"reward": 1}) for n in range(5000)])
    assert "capture" in gateway.http.get(f"/samples/{id_}").json()
    assert {"journal", "index", "columns", "audio"} <= traces(gateway)


def traces(gateway):
    found, folder = set(), gateway.folder / "data"
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        data = path.read_bytes()
        if SECRET.encode() in data or data.startswith(b"RIFF"):
            found |= {
                word
                for word in ("journal", "index", "columns", "audio")
                if word in str(path.relative_to(folder))
            }
    return found


@pytest.mark.parametrize("way", ["stopped", "beside it", "through it"])
def test_nothing_of_the_run_is_left_and_others_stay(earpiece, tmp_path, way):
    with running_gateway(tmp_path / "gateway") as gateway:
        fill(gateway, name := "a/../b c")
        send(gateway, "other")
        if way == "stopped":
            gateway.stop()
        where = ["--gateway", gateway.url] if way == "through it" else ["--config", gateway.config]

        assert earpiece("delete", name, *where)[:2] == (0, f"Deleted the run {name}.\n")

        wait_for(
            lambda: not traces(gateway), 0 if way == "stopped" else 30, "the files to be erased"
        )
        status, _, errors = earpiece("delete", name, *where)
        assert (status, "The newest runs are 'other'." in errors) == (2, True)
        assert earpiece("delete", "", *where)[0] == 2
        assert earpiece("stats", "other", *where)[0] == 0
        if way != "stopped":
            assert gateway.http.get("/stats", params={"run": name}).status_code == 404


def test_with_only_redis_named_every_replica_follows(earpiece, tmp_path, redis_server):
    with running_gateway(tmp_path / "gateway", redis_url=redis_server.url) as gateway:
        fill(gateway, "r")

        wait_for(lambda: earpiece("delete", "r", "--redis-url", redis_server.url)[0] == 0)

        wait_for(lambda: gateway.http.get("/stats?run=r").status_code == 404)
        wait_for(lambda: not {"index", "audio"} & traces(gateway))
