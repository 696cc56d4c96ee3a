"""SIGTERM and SIGHUP."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.audio import encode, speechlike
from tests.support.chat import events, with_audio
from tests.support.gateway import wait_for
from tests.support.upstream import chunk, completion, event, stream


def slow(seconds):
    def answer(call):
        if not call.json.get("stream"):
            return asyncio.sleep(seconds, completion())
        return stream(
            call, [chunk({"content": "a"}), seconds, chunk(None, "stop"), event(b"[DONE]")]
        )

    return answer


def stop_in_mid_flight(gateway, upstream):
    with ThreadPoolExecutor() as pool:
        asked = [{}, {"stream": True}, {"content": with_audio(speechlike(40))}]
        replies = [pool.submit(gateway.chat, **fields) for fields in asked]
        wait_for(lambda: len(upstream.calls) == 4)
        assert gateway.stop() == 0
    return [reply.result() for reply in replies]


@pytest.mark.parametrize("workers", [1, 2])
def test_requests_and_streams_in_flight_finish(serve, upstream, workers):
    upstream.answer = slow(3)
    gateway = serve(upstream=upstream.url, workers=workers)
    plain, streamed, long = stop_in_mid_flight(gateway, upstream)
    assert (plain.status_code, long.status_code, events(streamed)[-1]) == (200, 200, "[DONE]")
    assert gateway.start().stats()["requests"]["ok"] == 3


@pytest.mark.parametrize("workers", [1, 2])
def test_sighup_to_every_process_changes_nothing(serve, upstream, workers):
    upstream.answer = slow(2)
    gateway = serve(upstream=upstream.url, workers=workers)
    asked = [{"stream": True}, {"content": with_audio(encode(speechlike(40), "flac"), "flac")}]
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(gateway.chat, **fields) for fields in asked]
        wait_for(lambda: len(upstream.calls) == 3)
        parent = psutil.Process(gateway.process.pid)
        family = [parent, *parent.children(recursive=True)]
        for process in family:
            process.send_signal(signal.SIGHUP)
    streamed, long = (reply.result() for reply in replies)
    assert (events(streamed)[-1], long.status_code) == ("[DONE]", 200)
    assert gateway.chat().is_success
    assert {parent, *parent.children(recursive=True)} == set(family)
    assert gateway.stop() == 0


def test_what_outlasts_the_drain_gets_an_error_and_a_record(serve, upstream):
    upstream.answer = slow(60)
    gateway = serve(upstream=upstream.url, drain_seconds=1)
    plain, streamed, long = stop_in_mid_flight(gateway, upstream)
    assert (plain.status_code, long.status_code) == (503, 503)
    assert "shutting down" in events(streamed)[-1]["error"]["message"]
    assert gateway.start().stats()["requests"]["failed"] == 3
