"""Real gateways under load and faults. What is recorded must be what the clients saw."""

import os
import resource
import signal
import threading
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support.gateway import http_client, wait_for
from tests.support.redis import Cluster, Sentinels

CLIENTS = 6


class Load:
    """Clients that send without pause. Half of them stream, and count an answer at `[DONE]`."""

    def __init__(self, *gateways, runs=("default",)):
        self.answered, self.refused, self.broken = [], [], 0
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(
                target=self._send,
                args=(gateways[n % len(gateways)].url, runs[n % len(runs)], n < CLIENTS / 2),
            )
            for n in range(CLIENTS)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def go_on(self, count=40):
        goal = len(self.answered) + count
        wait_for(lambda: len(self.answered) >= goal, what="more answers")

    def _send(self, url, run, stream):
        body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": stream}
        with http_client(f"{url}/run/{run}") as http:
            while not self._stop.wait(0.005):
                try:
                    with http.stream("POST", "/v1/chat/completions", json=body) as reply:
                        self._count(reply, stream)
                except httpx.TransportError:
                    self.broken += 1
                    return

    def _count(self, reply, stream):
        if not reply.is_success:
            self.refused.append(reply.status_code)
        ends = (line for line in reply.iter_lines() if not stream or line == "data: [DONE]")
        for _ in ends:
            self.answered.append(reply.headers["x-earpiece-request-id"])


def recorded(gateway, runs=("default",)):
    return sorted(record["request_id"] for run in runs for record in gateway.records(run))


def assert_all_recorded(load, gateway, runs=("default",)):
    assert (load.refused, load.broken) == ([], 0)
    with suppress(AssertionError):
        wait_for(lambda: recorded(gateway, runs) == sorted(load.answered))
    assert recorded(gateway, runs) == sorted(load.answered)


def says_partial(gateway):
    return any("partial" in warning for warning in gateway.stats()["warnings"])


def metric(gateway, name):
    lines = gateway.http.get("/metrics").text.splitlines()
    [value] = [line.split()[-1] for line in lines if line.startswith((f"{name} ", f"{name}{{"))]
    return float(value)


@pytest.mark.parametrize(("either", "workers"), [("journal", 1), ("redis", 2)], indirect=["either"])
def test_kill_9_loses_no_answered_request(serve, upstream, either, workers):
    gateway = serve(upstream=upstream.url, workers=workers, **either)
    answered, cut_off = set(), 0
    for _ in range(2):
        with Load(gateway) as load:
            load.go_on(100)
            gateway.kill()
        answered, cut_off = answered | set(load.answered), cut_off + load.broken
        gateway.start()
    found = recorded(gateway)
    assert len(found) == len(set(found)) == gateway.stats()["requests"]["total"]
    assert answered <= set(found)
    assert len(found) - len(answered) <= cut_off  # recorded, and killed before the last byte left


def test_a_killed_worker_leaves_its_records_to_the_others(serve, upstream, redis):
    redis.kill()
    gateway = serve(upstream=upstream.url, workers=2, redis_url=redis.url)
    with Load(gateway) as load:
        load.go_on(100)
        children = psutil.Process(gateway.process.pid).children()
        busiest = max(children, key=lambda child: len(child.net_connections()))
        os.kill(busiest.pid, signal.SIGKILL)
    redis.start()
    watcher = serve(upstream=upstream.url, redis_url=redis.url)
    wait_for(lambda: set(load.answered) <= set(recorded(watcher)))
    assert redis.entries() <= len(load.answered) + load.broken


def test_replicas_through_every_outage_of_redis(serve, upstream, redis):
    redis.kill()
    first = serve(upstream=upstream.url, redis_url=redis.url)
    second = serve(upstream=upstream.url, redis_url=redis.url, workers=2)

    def outage(begin, end):
        begin()
        load.go_on()
        assert says_partial(first)
        assert first.http.get("/readyz").status_code == 200
        wait_for(lambda: metric(first, "earpiece_redis_up") == 0)
        end()
        load.go_on()
        wait_for(lambda: metric(first, "earpiece_redis_up") == 1 and not says_partial(first))

    with Load(first, second) as load:
        outage(lambda: wait_for(lambda: metric(first, "earpiece_journal_backlog")), redis.start)
        outage(redis.kill, redis.start)  # comes back empty
        redis.save()
        load.go_on()
        outage(redis.kill, redis.start)  # comes back behind
        outage(redis.pause, redis.resume)
    for gateway in (first, second):
        assert_all_recorded(load, gateway)
        assert gateway.stats()["requests"]["ok"] == len(load.answered)
    wait_for(lambda: metric(first, "earpiece_journal_backlog") == 0)
    assert redis.entries() == len(load.answered)


def test_a_sentinel_failover_to_a_replica_that_is_behind(serve, upstream, own, tmp_path):
    group = own(Sentinels(tmp_path)).start()
    gateway, watcher = [serve(upstream=upstream.url, redis_url=group.url) for _ in range(2)]
    with Load(gateway) as load:
        wait_for(lambda: recorded(watcher))
        group.replica.client.config_set("masterauth", "cut-off")
        group.primary.client.client_kill_filter(_type="replica")
        load.go_on()
        so_far = set(load.answered)
        wait_for(lambda: so_far <= set(recorded(watcher)))
        group.primary.kill()
        primary = group.sentinel.client.sentinel_master
        wait_for(lambda: primary("main")["port"] == group.replica.port, what="the failover")
        load.go_on()
    assert_all_recorded(load, watcher)
    assert "sends them again" in gateway.log
    assert "-secret" not in gateway.log + watcher.log


def test_a_cluster_node_that_comes_back_empty(serve, upstream, own, tmp_path):
    cluster, runs = own(Cluster(tmp_path)).start(), ("a", "b", "c")
    gateway, watcher = [serve(upstream=upstream.url, redis_url=cluster.url) for _ in range(2)]
    with Load(gateway, runs=runs) as load:
        wait_for(lambda: all(node.client.keys("*:entries") for node in cluster.nodes))
        cluster.nodes[0].kill()
        load.go_on()
        cluster.nodes[0].start()
        load.go_on()
    assert_all_recorded(load, watcher, runs)
    assert {info["run"] for info in watcher.http.get("/runs").json()["runs"]} == set(runs)


def test_sigterm_ships_the_journal_over_tls_and_exits_0(serve, upstream, tls_redis):
    server, query = tls_redis
    url = f"rediss://:hunter2@{server.host}?{query}"
    gateway = serve(upstream=upstream.url, redis_url=url, workers=2)
    with Load(gateway) as load:
        load.go_on()
        assert gateway.stop() == 0
    found = recorded(serve(upstream=upstream.url, redis_url=url))
    assert set(load.answered) <= set(found)
    assert len(found) == len(load.answered) + len(load.refused)
    assert "hunter2" not in gateway.log


def test_sigterm_exits_0_while_redis_hangs(serve, upstream, redis):
    gateway = serve(upstream=upstream.url, redis_url=redis.url)
    redis.pause()
    request_id = gateway.chat().headers["x-earpiece-request-id"]
    assert gateway.stop() == 0
    assert "not in Redis yet" in gateway.log
    redis.resume()
    gateway.start()
    wait_for(lambda: redis.entries())
    assert recorded(gateway) == [request_id]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux limits another process")
def test_a_full_disk_fails_no_request_and_is_seen(serve, upstream):
    gateway = serve(upstream=upstream.url, log_level="warning")
    pid, limit = gateway.process.pid, resource.RLIMIT_FSIZE
    before = resource.prlimit(pid, limit)
    with Load(gateway) as load:
        load.go_on()
        assert recorded(gateway)
        resource.prlimit(pid, limit, (64 << 10, before[1]))  # leaves room for the log's lines
        wait_for(lambda: gateway.http.get("/readyz").status_code == 503)
        load.go_on()
        assert "journal" in gateway.http.get("/readyz").text
        assert metric(gateway, "earpiece_journal_writable") == 0
        assert "Cannot write the journal" in gateway.log
        score = {"run": "default", "model": "m", "task": "t", "repeat": 0, "scores": {"reward": 1}}
        assert gateway.http.post("/scores", json=[score]).status_code == 503
        resource.prlimit(pid, limit, before)
        wait_for(lambda: gateway.http.get("/readyz").status_code == 200)
    assert metric(gateway, "earpiece_journal_writable") == 1
    assert_all_recorded(load, gateway)


def test_replicas_share_a_keys_rate_limit(serve, upstream, redis):
    keys = [{"key": "key-of-the-lab", "name": "lab", "requests_per_minute": 7}]
    replicas = [serve(upstream=upstream.url, redis_url=redis.url, api_keys=keys) for _ in range(2)]
    for gateway in replicas:
        gateway.http.headers["authorization"] = "Bearer key-of-the-lab"
        wait_for(lambda gateway=gateway: metric(gateway, "earpiece_redis_up"))
    replies = [gateway.chat() for gateway in replicas * 6]
    assert [reply.status_code for reply in replies] == [200] * 7 + [429] * 5
    assert 0 < float(replies[-1].headers["retry-after"]) <= 60
    assert len(upstream.calls) == 7


def test_a_run_deleted_on_one_replica_is_gone_from_both(serve, upstream, redis):
    first, second = [serve(upstream=upstream.url, redis_url=redis.url) for _ in range(2)]
    first.chat()
    wait_for(lambda: recorded(second))
    first.chat()
    assert second.http.delete("/runs/default").is_success
    assert recorded(first) == recorded(second) == []
    request_id = first.chat().headers["x-earpiece-request-id"]
    assert recorded(first) == [request_id]
    wait_for(lambda: recorded(second) == [request_id])
