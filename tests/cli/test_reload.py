"""SIGHUP reloads the upstreams, models and keys."""

import asyncio
import gc
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
import yaml
from websockets.exceptions import InvalidStatus
from yarl import URL

from earpiece.proxy.routing import Router
from earpiece.settings import Settings
from tests.realtime.support import COMPLETED, session, voice
from tests.support.audio import speechlike
from tests.support.chat import user, with_audio
from tests.support.gateway import free_port, http_client, wait_for
from tests.support.upstream import completion, polite, say

DONE, REFUSED = "Reloaded the settings.", "were not reloaded"


def rewrite(gateway, **changes):
    gateway.config.write_text(yaml.safe_dump(yaml.safe_load(gateway.config.read_text()) | changes))


def hang_up(gateway, ending=DONE):
    """Returns the log's messages from the signal on, once one of them has the ending."""
    start = len(gateway.log)
    gateway.process.send_signal(signal.SIGHUP)
    wait_for(lambda: ending in gateway.log[start:], 60, ending)
    return "\n".join(json.loads(line)["message"] for line in gateway.log[start:].splitlines())


def reload(gateway, **changes):
    rewrite(gateway, **changes)
    return hang_up(gateway)


def ask(gateway, key="any", **fields):
    """On a new connection, which any worker may take."""
    body = {"model": "m", "messages": user("Hello"), **fields}
    with http_client(gateway.url) as http:
        return http.post("/v1/chat/completions", json=body, headers={"api-key": key})


def workers_of(gateway):
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process(gateway.process.pid).children()
        return {child for child in children if "spawn_main" in " ".join(child.cmdline())}
    return set()


def of_each_worker(gateway, question):
    """Asks each of two workers while the other is frozen."""
    answers = []
    for other in workers_of(gateway):
        other.suspend()
        try:
            answers.append(question())
        finally:
            other.resume()
    return answers


def held_until(released, answer=polite):
    async def held(call):
        while not released.is_set():
            await asyncio.sleep(0.01)
        return await answer(call)

    return held


def test_every_worker_gets_new_upstreams_models_and_keys_even_a_later_one(serve, make_upstream):
    old, new = make_upstream(), make_upstream(lambda call: completion(call.json["model"]))
    gateway = serve(workers=2, upstream=old.url, api_keys=["old-key"])
    assert of_each_worker(gateway, lambda: ask(gateway, "old-key").status_code) == [200, 200]
    (gateway.folder / ".env").write_text("CLIENT=new-key\nSERVER=key-of-the-server\n")
    reload(
        gateway,
        upstream=None,
        upstreams={"next": {"base_url": new.url, "api_key_env": "SERVER"}},
        models={"m": {"name": "step-2"}},
        api_keys=[{"key_env": "CLIENT"}],
    )

    def state():
        said = ask(gateway, "new-key").json()["choices"][0]["message"]["content"]
        return ask(gateway, "old-key").status_code, said, new.calls[-1].headers["authorization"]

    expected = [(401, "step-2", "Bearer key-of-the-server")] * 2
    assert of_each_worker(gateway, state) == expected

    gateway.config.write_text("models: [")
    (gateway.folder / ".env").unlink()
    hang_up(gateway, REFUSED)
    first = workers_of(gateway)
    killed = next(iter(first))
    killed.kill()
    wait_for(lambda: len(workers_of(gateway) - {killed}) == 2, what="a new worker")
    assert of_each_worker(gateway, state) == expected
    metrics = gateway.http.get("/metrics", headers={"api-key": "new-key"}).text
    assert 'model="m",route="chat",status="200",upstream="next"} 4' in metrics
    assert gateway.stop() == 0
    assert "Traceback" not in gateway.log


def test_a_reload_is_announced_only_once_a_frozen_worker_has_it_too(serve, upstream):
    gateway = serve(workers=2, upstream=upstream.url)
    frozen = next(iter(workers_of(gateway)))
    frozen.suspend()
    many = {f"alias-{number}": {"name": "x" * 100 + str(number)} for number in range(500)}
    rewrite(gateway, models=many | {"m": {"name": "next"}})  # more than a pipe holds
    gateway.process.send_signal(signal.SIGHUP)
    wait_for(lambda: ask(gateway) and upstream.calls[-1].json["model"] == "next", 60)
    assert DONE not in gateway.log
    frozen.resume()
    wait_for(lambda: DONE in gateway.log, 60)


@pytest.mark.parametrize("workers", [1, 2])
def test_no_request_is_dropped_by_many_reloads(serve, make_upstream, workers):
    servers, over = [make_upstream(), make_upstream()], threading.Event()
    gateway = serve(workers=workers, upstream=servers[0].url)

    def keep_asking(stream):
        statuses = []
        while not over.wait(0.02):
            statuses.append(gateway.chat(stream=stream).status_code)
        return statuses

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking, stream) for stream in (False, True, False)]
        try:
            for server in servers * 2:
                reload(gateway, upstream=server.url)
                server.calls.clear()
                wait_for(lambda server=server: server.calls)
        finally:
            over.set()
    statuses = [status for client in clients for status in client.result()]
    assert set(statuses) == {200}
    assert gateway.stats()["requests"]["ok"] == len(statuses)
    assert gateway.stop() == 0
    assert "Unclosed" not in gateway.log


def test_a_request_ends_with_the_settings_that_it_began_with(serve, make_upstream):
    released = threading.Event()
    old, new = make_upstream(held_until(released)), make_upstream()
    models = {"m": {"name": "first", "transcriber": "ears"}, "ears": {"name": "whisper"}}
    gateway = serve(upstream=old.url, models=models)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(gateway.chat, with_audio(speechlike(1)))
        try:
            wait_for(lambda: old.calls)
            reload(gateway, upstream=new.url, models={})
            threading.Event().wait(1.2)  # in which unused connections are closed
        finally:
            released.set()
    assert reply.result().status_code == 200
    assert (old.calls[-1].json["model"], new.calls) == ("first", [])


def test_a_live_session_goes_on_and_a_revoked_key_opens_no_other(serve, make_upstream):
    old, new = make_upstream(), make_upstream()
    gateway = serve(upstream=old.url, api_keys=["old-key", "kept-key"])
    made = gateway.http.post("/v1/realtime/client_secrets", headers={"api-key": "old-key"})
    with session(gateway, key="kept-key", manual=True) as live:
        assert live.turn(voice(1))["type"] == COMPLETED
        reload(gateway, upstream=new.url, api_keys=["new-key", "kept-key"])
        threading.Event().wait(1.2)
        assert live.turn(voice(1))["type"] == COMPLETED
    assert (len(old.calls), len(new.calls)) == (2, 0)
    for key in ("old-key", made.json()["value"]):
        with pytest.raises(InvalidStatus, match="401"), session(gateway, key=key):
            pass
    with session(gateway, key="new-key", manual=True) as live:
        assert live.turn(voice(1))["type"] == COMPLETED
    assert len(new.calls) == 1


def test_an_upstreams_limit_counts_the_calls_from_before(serve, make_upstream):
    released = threading.Event()
    server = make_upstream(held_until(released))
    limited = {"base_url": server.url, "max_concurrency": 1, "max_queue": 0}
    gateway = serve(upstreams={"a": limited})
    with ThreadPoolExecutor() as pool:
        first = pool.submit(gateway.chat)
        try:
            wait_for(lambda: server.calls)
            reload(gateway, upstreams={"a": limited | {"forward_paths": ["/sleep"]}})
            assert gateway.chat().status_code == 429
        finally:
            released.set()
    assert first.result().is_success
    server.answer = lambda call: {}
    assert gateway.http.post("/sleep").is_success


def test_new_and_revoked_keys_are_redacted(serve, upstream):
    keys = [f"{kind}-hush-key-123" for kind in ("old-client", "new-client", "other", "new-server")]
    gateway = serve(upstream=upstream.url, api_keys=keys[:1])
    reload(gateway, api_keys=keys[1:3], upstreams={"a": {"api_key": keys[3]}})
    upstream.answer = lambda call: say(call, call.headers["authorization"])
    reply = ask(gateway, keys[1], messages=user(" ".join(keys)), earpiece={"capture": True})
    assert reply.json()["choices"][0]["message"]["content"] == "Bearer [key]"
    url = f"/samples/{reply.headers['x-earpiece-request-id']}"

    def kept():
        return gateway.http.get(url, headers={"api-key": keys[1]}).json().get("capture")

    assert "[key] [key] [key] [key]" in json.dumps(wait_for(kept))
    assert "hush" not in gateway.log


def test_a_bad_file_leaves_the_old_settings_and_says_why(serve, upstream):
    gateway = serve(upstream=upstream.url, api_keys=["old-key"], models={"m": {"name": "first"}})
    good = gateway.config.read_text()
    usual = yaml.safe_load(good) | {"api_keys": ["new-key"], "models": {"m": {"name": "second"}}}
    cases = {
        "line 1: not valid YAML": "api_keys: a: hush",
        "Did you mean 'models'": usual | {"modles": {}},
        "no upstream is called 'b'": usual | {"models": {"m": {"upstream": "b"}}},
        "has a transcriber too": usual | {"models": {"m": {"transcriber": "m"}}},
        "the variable UNSET_KEY": usual | {"api_keys": [{"key_env": "UNSET_KEY"}]},
        "no provider is called": usual | {"provider": "nobody"},
        "serves /stats itself": usual | {"upstreams": {"a": {"forward_paths": ["/stats"]}}},
        "name no upstream": usual | {"upstream": None},
        "no api_keys": "",
        "Cannot read the settings file": None,
    }
    for why, text in cases.items():
        gateway.config.unlink()
        if text is not None:
            gateway.config.write_text(text if isinstance(text, str) else yaml.safe_dump(text))
        assert why in hang_up(gateway, REFUSED)
        assert [ask(gateway, key).status_code for key in ("new-key", "old-key")] == [401, 200]
        assert upstream.calls[-1].json["model"] == "first"
    assert "hush" not in gateway.log
    assert "Traceback" not in gateway.log
    gateway.config.write_text(good)
    reload(gateway, api_keys=[], allow_anonymous=True)
    assert ask(gateway).is_success


def test_a_setting_that_needs_a_restart_is_named_each_time(serve, upstream):
    gateway = serve(upstream=upstream.url, flags=["--provider", "openai"])
    changes = {"port": free_port(), "redis_url": "redis://:hush@127.0.0.1:1", "max_clips": 1}
    said = reload(gateway, **changes, provider="vllm", strict=True, models={"m": {"name": "n"}})
    for messages in (said, hang_up(gateway)):
        assert "need a restart, and are unchanged: port, max_clips, redis_url." in messages
        assert "is openai" in messages  # a flag still wins over the file
    assert ask(gateway).is_success
    assert upstream.calls[-1].json["model"] == "n"
    assert ask(gateway, top_k=2).status_code == 400
    assert "hush" not in gateway.log


async def test_a_replaced_upstreams_connections_are_closed_once_nothing_can_call_it(upstream):
    settings = Settings(upstream=upstream.url)
    old, new = Router(settings), Router(settings)
    [target] = old.route("m")
    connections, url = target.upstream.connections, URL(f"{upstream.url}/models")
    new.take_over(old)
    del old
    gc.collect()
    (await connections.send(url, {}, ())).close()
    await new.close_unused()
    (await connections.send(url, {}, ())).close()
    del target
    gc.collect()
    await new.close_unused()
    with pytest.raises(RuntimeError, match="closed"):
        await connections.send(url, {}, ())
