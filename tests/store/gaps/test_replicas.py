"""Real replicas that die or lose Redis: which runs are partial, and `earpiece forget`."""

import re

import msgspec

from earpiece.store.gaps import heartbeats
from earpiece.store.gaps.heartbeats import Heartbeat
from tests.support.gateway import wait_for


def send(gateway, run):
    gateway.chat(headers={"x-earpiece-run": run}).raise_for_status()


def codes(gateway, run):
    return gateway.http.get("/records", params={"run": run}).headers.get("x-earpiece-gap-codes")


def has_announced(redis, run):
    return f'"{run}"'.encode() in b"".join(redis.client.hvals("earpiece:v1:gateways"))


def test_only_the_runs_that_a_silent_replica_may_have_served_are_partial(
    serve, upstream, redis, earpiece
):
    rights = ["ACL", "SETUSER", "far", "on", ">secret", "~*"]
    redis.client.execute_command(*rights, "+@all")
    near = serve(upstream=upstream.url, redis_url=redis.url)
    send(near, "finished")
    send(near, "under-way")
    far = serve(upstream=upstream.url, redis_url=f"redis://far:secret@{redis.host}")
    send(far, "served")
    wait_for(lambda: has_announced(redis, "served") and redis.entries("served"))

    redis.client.execute_command(*rights, "-@all")
    wait_for(lambda: codes(near, "served") == "replica_silent")
    send(near, "under-way")
    send(near, "later")
    assert codes(near, "later") == "replica_silent"  # it is cut off, and may be serving any run
    [name] = re.findall(r"earpiece forget (\w+)", " ".join(near.stats("served")["warnings"]))
    status, _, errors = earpiece("forget", name, "--redis-url", redis.url)
    assert (status, "is running" in errors) == (2, True)

    far.kill()
    wait_for(lambda: not codes(near, "later"))
    runs = ("finished", "under-way", "served", "later")
    assert [run for run in runs if near.stats(run)["partial"]] == ["under-way", "served"]
    assert [earpiece("export", run, "--gateway", near.url)[0] for run in runs] == [0, 1, 1, 0]

    heartbeats._accepts.cache_clear()  # a new process would not remember that the port was open
    assert earpiece("forget", name, "--redis-url", redis.url)[0] == 0
    assert not any(near.stats(run)["partial"] for run in runs)


async def test_one_replica_is_forgotten_and_what_it_held_stays_missing(replica, redis, earpiece):
    one = await replica(redis_url=redis.url).start()
    for run in "abc":
        await one.add(1, run)
    for name, recent, held in (("first", ["a", "b"], {"a": 3}), ("second", ["c"], {})):
        beat = msgspec.json.encode(Heartbeat("pod", recent, held, other_runs=False))
        redis.client.hset("earpiece:v1:gateways", name, b"1000 " + beat)

    def forget(*words):
        status, output, errors = earpiece("forget", *words, "--redis-url", redis.url)
        return status, output + errors

    assert re.search(r"first  pod  silent for .* 3 records not shipped", forget()[1])
    assert [forget(name)[0] for name in ("pod", "third")] == [2, 2]
    assert forget("first")[0] == 0
    assert one.gaps("a").startswith("3 records were lost, because a replica was gone")
    assert (one.gaps("b"), "earpiece forget second" in one.gaps("c")) == ("", True)
    assert (forget("pod")[0], one.gaps("c")) == (0, "")
