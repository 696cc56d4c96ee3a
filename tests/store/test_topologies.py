"""Passwords, TLS, a socket file, Sentinel and Cluster, each chosen by the URL alone."""

import tempfile
from pathlib import Path

import pytest

from earpiece.errors import Unavailable
from tests.store.entries import ODD_RUNS, ids
from tests.support.gateway import wait_for
from tests.support.redis import Cluster, RedisServer


async def check_works(replica, url):
    one, other = await replica(redis_url=url).start(), replica(redis_url=url)
    added = await one.add(3)
    wait_for(lambda: other.ids() == ids(added), what="the entries to reach Redis")
    await one.store.delete_run("asr")
    assert (other.ids(), other.runs()) == ([], [])


async def test_a_user_that_may_touch_only_our_keys(replica, own, tmp_path):
    commands = "+@read +@write +@scripting +@connection +select +time"
    rights = f"user lab on >p@ss/w:rd ~earpiece:* {commands}"
    server = own(RedisServer(tmp_path / "redis", rights, password="other")).start()
    await check_works(replica, f"redis://lab:p%40ss%2Fw:rd@{server.host}/2")
    assert list(server.client.info("keyspace")) == ["db2"]


async def test_the_options_of_redis_py_work(replica, redis):
    options = "socket_timeout=5&health_check_interval=30&protocol=3&client_name=lab"
    await check_works(replica, f"{redis.url}?{options}")
    assert "lab" in {client["name"] for client in redis.client.client_list()}


async def test_a_socket_file(replica, own, tmp_path):
    with tempfile.TemporaryDirectory() as short:
        path = Path(short) / "redis.sock"
        own(RedisServer(tmp_path / "redis", f"unixsocket {path}")).start()
        await check_works(replica, f"unix://{path}")


@pytest.mark.parametrize("login", ["", ":hunter2@"])
async def test_a_wrong_password_is_explained_and_not_shown(replica, own, tmp_path, caplog, login):
    caplog.set_level("DEBUG")
    server = own(RedisServer(tmp_path / "redis", password="right")).start()
    one = await replica(redis_url=f"redis://{login}{server.host}").start()
    assert ids(await one.add(1)) == one.ids()
    with pytest.raises(Unavailable, match="Check the user and password") as raised:
        await one.store.delete_run("asr")
    wait_for(lambda: "Check the user and password" in caplog.text)
    assert "hunter2" not in caplog.text + str(raised.value)


async def test_a_password_that_redis_repeats_is_not_shown(replica, own, tmp_path, caplog):
    server = own(RedisServer(tmp_path / "redis", 'rename-command AUTH ""')).start()
    await replica(redis_url=f"redis://:hunter2@{server.host}").start()
    wait_for(lambda: "unknown command" in caplog.text)
    assert "hunter2" not in caplog.text


async def test_tls_checks_the_certificate(replica, tls_redis, caplog):
    server, query = tls_redis
    await check_works(replica, f"rediss://:hunter2@{server.host}?{query}")
    untrusting = query.partition("&")[2]
    await replica(redis_url=f"rediss://:hunter2@{server.host}?{untrusting}").start()
    wait_for(lambda: "certificate verify failed" in caplog.text)
    await check_works(replica, f"rediss://:hunter2@{server.host}?{untrusting}&ssl_cert_reqs=none")


async def test_a_cluster_takes_any_name_and_mends_one_node(replica, own, tmp_path, caplog):
    cluster = own(Cluster(tmp_path)).start()
    await check_works(replica, f"{cluster.url}?socket_timeout=5")
    one, other = await replica(redis_url=cluster.url).start(), replica(redis_url=cluster.url)
    added = {run: ids(await one.add(2, run)) for run in ODD_RUNS}

    def whole():
        return {run: other.ids(run) for run in other.runs()} == added

    for node in cluster.nodes:
        wait_for(whole, what="every run to be in the Cluster")
        assert node.client.keys("*:entries")
        node.client.flushall()
    wait_for(whole, what="every run to be in the Cluster")
    for node in cluster.nodes[:2]:
        stray = await replica(redis_url=node.url).start()
        await stray.stop()
    assert "Start redis_url with redis+cluster://" in caplog.text
