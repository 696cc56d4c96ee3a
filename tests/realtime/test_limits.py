"""What a session may hold, and what becomes of a client that is too fast, deaf or idle."""

import asyncio
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.realtime.support import heard, kinds, quiet, session, voice
from tests.support.gateway import wait_for
from tests.support.upstream import polite

MIB = 1 << 20
LIMITS = {
    "max_sessions": 6,
    "max_event_mb": 4,
    "session_buffer_seconds": 10,
    "max_inflight_mb": 4,
    "max_audio_seconds": 60,
    "send_timeout_seconds": 1,
    "body_timeout_seconds": 4,
}


@pytest.fixture(scope="module")
def _pair(servers):
    upstream = servers.upstream()
    # A chat model needs memory of its own for each turn's base64.
    models = {"chat": {"uploads_via": "chat"}}
    return servers.gateway(upstream=upstream.url, models=models, **LIMITS), upstream


@pytest.fixture
def model(_pair):
    return _pair[1].as_new()


@pytest.fixture
def tight(_pair, model):
    """Whatever a test did, its sessions give all their memory back."""
    yield _pair[0]
    wait_for(lambda: held(_pair[0]) == 0, what="the memory to be free")
    assert "Traceback" not in _pair[0].log


def held(gateway):
    return float(
        re.search(r"(?m)^\w*inflight_bytes\S* (\S+)", gateway.http.get("/metrics").text)[1]
    )


def test_a_session_past_the_limit_is_refused_until_one_ends(tight):
    def connect():
        try:
            with session(tight):
                return 101
        except InvalidStatus as refusal:
            return refusal.response.status_code

    with ExitStack() as stack:
        for _ in range(LIMITS["max_sessions"]):
            stack.enter_context(session(tight))
        assert connect() == 429
    wait_for(lambda: connect() == 101)


def test_too_large_a_message_closes_the_session(tight):
    with session(tight) as live:
        with pytest.raises(ConnectionClosed):  # noqa: PT012  (it may close during either call)
            live.append(quiet(70), size=4 * MIB)
            live.receive()
        assert live.closing_code() in (1006, 1009)


def test_a_fast_client_is_slowed_and_loses_nothing(tight, model):
    release = threading.Event()

    async def answer(call):
        await asyncio.to_thread(release.wait, 60)
        return {"text": "Words."}

    model.answer = answer
    audio = voice(600)
    with session(tight, manual=True, max_queue=None) as live, ThreadPoolExecutor(1) as pool:
        sending = pool.submit(live.commit, audio + voice(1))
        try:
            wait_for(lambda: model.calls and held(tight) > 400_000)
            with pytest.raises(TimeoutError):
                sending.result(2)
            assert held(tight) < MIB
        finally:
            release.set()
        # At `max_audio_seconds` the gateway commits a turn itself.
        seconds = [live.until("completed")[-1]["usage"]["seconds"] for _ in range(11)]
    assert seconds == [60] * 10 + [1]
    assert b"".join(heard(call)[1] for call in model.calls) == audio + voice(1)


def test_sessions_that_need_more_memory_than_there_is_all_finish(tight):
    def talk(_):
        with session(tight, "/v1/realtime?model=chat", manual=True) as live:
            live.append(voice(30), size=2 * MIB)
            return live.turn(b"")["usage"]

    with ThreadPoolExecutor(5) as pool:
        assert all(pool.map(talk, range(5)))


def test_half_a_message_counts_against_memory_and_may_not_stall(tight):
    def stalled():
        yield "x" * MIB
        wait_for(lambda: held(tight) > MIB / 2)
        live.receive()

    with session(tight) as live, suppress(ConnectionClosed):
        live.socket.send(stalled())
    assert "body_timeout_seconds" in live.events[-1]["error"]["message"]


def test_a_client_that_stops_reading_is_dropped(tight):
    session_update = {"audio": {"input": {"transcription": {"prompt": "x" * 200_000}}}}
    update = json.dumps({"type": "session.update", "session": session_update})
    with session(tight, max_queue=1) as live, pytest.raises(ConnectionClosed):  # noqa: PT012
        for _ in range(1000):
            live.socket.send(update)


def test_an_idle_session_ends_but_not_while_it_waits_for_text(serve, upstream):
    async def slowly(call):
        await asyncio.sleep(3)
        return {"text": "Late."}

    upstream.answer = slowly
    gateway = serve(upstream=upstream.url, session_idle_seconds=1.5)
    with session(gateway, manual=True) as live:
        assert live.turn(voice(1))["transcript"] == "Late."
        upstream.answer = polite
        live.append(voice(1))
        assert live.closing_code() == 1000
    assert kinds(live.events[-5:]) == ["committed", "added", "delta", "completed", "error"]
    assert live.events[-1]["error"]["code"] == "session_idle"


def test_turns_that_outlast_the_drain_are_recorded(serve, upstream):
    upstream.answer = lambda call: asyncio.sleep(60)
    gateway = serve(upstream=upstream.url, drain_seconds=1)
    with session(gateway, manual=True) as live:
        for _ in range(3):
            live.commit(voice(1))
            live.until("added")
        assert gateway.stop() == 0
    assert [record["status"] for record in gateway.start().records()] == [503] * 3
