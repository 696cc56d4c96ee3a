"""Keys take turns at every queue. The order is checked, and never the time."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.errors import Overloaded
from earpiece.processes.turns import Turns, client_key
from earpiece.reports.queries import RecordsQuery
from earpiece.reports.service import Reports
from earpiece.settings import load_settings
from earpiece.store.store import Store
from tests.support.audio import RATE, encode, to_wav
from tests.support.chat import audio_part
from tests.support.gateway import wait_for
from tests.support.upstream import completion

BUSY, OTHER = ({"authorization": f"Bearer {name}"} for name in ("busy", "other"))


@pytest.fixture(scope="module")
def rig(servers):
    upstream = servers.upstream()
    limits = {"base_url": upstream.url, "max_concurrency": 1, "max_queue": 6}
    return servers.gateway(upstreams={"one": limits}), upstream


@pytest.fixture(scope="module")
def clip(rig):
    """The path of a captured clip whose WAV is too large for a socket's buffers."""
    flac = encode(to_wav(np.ones(400 * RATE)), "flac")
    options = {"capture": True, "long_audio": "whole"}
    reply = rig[0].chat([audio_part(flac, "flac")], earpiece=options).raise_for_status()
    return f"/samples/{reply.headers['x-earpiece-request-id']}/audio/0"


def test_a_key_that_fills_an_upstreams_queue_does_not_keep_another_out(rig, monkeypatch):
    (gateway, upstream), released = rig, threading.Event()

    async def hold(call):
        while not released.is_set():
            await asyncio.sleep(0.01)
        return completion()

    monkeypatch.setattr(upstream, "answer", hold)
    upstream.calls.clear()
    with ThreadPoolExecutor(9) as pool:
        try:
            busy = [pool.submit(gateway.chat, headers=BUSY) for _ in range(8)]
            wait_for(lambda: sum(reply.done() for reply in busy) == 1)  # so the queue is full
            other = pool.submit(gateway.chat, headers=OTHER)
            wait_for(lambda: sum(reply.done() for reply in busy) == 2)
        finally:
            released.set()
    assert sorted(reply.result().status_code for reply in busy) == [200] * 6 + [429] * 2
    assert other.result().is_success
    assert [call.headers["authorization"] for call in upstream.calls].index("Bearer other") == 3


@pytest.mark.parametrize(("child", "path"), [("reports", "/runs"), ("audio", "{}/waveform")])
def test_keys_take_turns_at_reports_and_at_playback(rig, clip, child, path):
    gateway, path = rig[0], path.format(clip)
    gateway.http.get(path).raise_for_status()
    children = psutil.Process(gateway.process.pid).children()
    stopped = [one for one in children if f"earpiece.{child}" in one.cmdline()[-1]]
    assert stopped

    def ask(key):
        """Returns once the gateway has read the request."""
        written = threading.Event()
        trace = {"trace": lambda name, _: "send_request_body.complete" in name and written.set()}
        reply = pool.submit(gateway.http.get, path, headers=key, extensions=trace)
        written.wait()
        gateway.http.get(clip if child == "audio" else "/healthz")
        return reply

    with ThreadPoolExecutor(13) as pool:
        with ExitStack() as stack:
            for process in stopped:
                process.suspend()
                stack.callback(process.resume)
            replies = [ask(key) for key in [BUSY] * 12 + [OTHER]]
        assert list(as_completed(replies)).index(replies[-1]) < 7
    assert all(reply.result().is_success for reply in replies)


def test_slow_readers_of_one_key_leave_converted_clips_for_another(rig, clip):
    http = rig[0].http
    with ExitStack() as stack:
        opened = [
            stack.enter_context(http.stream("GET", f"{clip}/wav", headers=BUSY)) for _ in range(17)
        ]
        assert [reply.status_code for reply in opened] == [200] * 16 + [429]
        assert len(http.get(f"{clip}/wav", headers=OTHER).content) == 44 + 2 * 400 * RATE
    wait_for(lambda: http.get(f"{clip}/wav", headers=BUSY).is_success)


async def test_open_downloads_of_one_key_leave_records_for_another(rig):
    rig[0].chat().raise_for_status()
    settings = load_settings(rig[0].config)
    reports, downloads = Reports(settings, Store(settings)), []

    async def begin(key):
        client_key.set(key)
        downloads.append(reports.ask(RecordsQuery("default")))
        await anext(downloads[-1])

    try:
        for _ in range(32):
            await begin("busy")
        with pytest.raises(Overloaded, match="downloads of records"):
            await begin("busy")
        await begin("other")
        await downloads[0].aclose()
        await downloads[1].aclose()
        await begin("busy")
    finally:
        for download in downloads:
            await download.aclose()
        await reports.close()


@given(st.lists(st.tuples(st.sampled_from(["a", "b", "c", "leave", "cancel"]), st.integers(0, 9))))
def test_any_mix_of_waits_and_cancellations_has_one_holder_and_leaves_the_lock_free(steps):
    async def play():
        turns, inside, tasks = Turns(3, lambda: Overloaded("Full.")), [], []
        leave = asyncio.Semaphore(0)

        async def use(key):
            await turns.acquire(key)
            inside.append(key)
            try:
                assert len(inside) == 1
                await leave.acquire()
            finally:
                inside.pop()
                turns.release()

        for step, number in [*steps, *[("leave", 0)] * len(steps)]:
            if step == "leave":
                leave.release()
            elif step != "cancel":
                tasks.append(asyncio.create_task(use(step)))
            elif tasks:
                tasks[number % len(tasks)].cancel()
            if number % 2:
                await asyncio.sleep(0)
        ends = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 30)
        assert not any(isinstance(end, AssertionError) for end in ends)
        assert not turns.is_held

    asyncio.run(play())
