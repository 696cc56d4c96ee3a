"""The formula of docs/limits.md, against a real gateway's peak memory, for every route and option.

Each case is a burst that would take several times the formula if it were not bounded. The upstream
holds its answers, and the clients do not read theirs, until no request can get any further.
"""

import asyncio
import contextlib
import json
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pytest
from aiohttp import web

from earpiece.routes import ROUTES
from earpiece.wire.request.options import OPTION_SCHEMAS
from tests.realtime.support import session, voice
from tests.support.audio import RATE, encode, to_wav, tone
from tests.support.chat import audio_part, user
from tests.support.gateway import wait_for
from tests.support.routes import can_stream, is_upload, own_routes, request_for, takes_audio
from tests.support.shared import ROOT
from tests.support.upstream import chunk, completion, event, stream

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads peaks from /proc")

MIB = 1 << 20
INFLIGHT_MB, BODY_MB = 16, 4
TEXT = "word " * (700 << 10)  # 3.4 MiB
CHAT = ROUTES["chat"]


def allowance(part):
    """The numbers in a row of the manual's table."""
    [cell] = re.findall(rf"^\| {part}.*\| (.*) \|$", (ROOT / "docs/limits.md").read_text(), re.M)
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", cell)]


@cache
def flac(seconds):
    """A small file that decodes to 1.8 MiB a minute."""
    return encode(to_wav(np.repeat(np.resize([8000, -8000], seconds), RATE)), "flac")


class Rig:
    """A gateway with small limits, and its upstream."""

    def __init__(self, servers):
        self.upstream, self.go_on = servers.upstream(self.answer), threading.Event()
        self.gateway = servers.gateway(
            upstream=self.upstream.url,
            max_inflight_mb=INFLIGHT_MB,
            max_body_mb=BODY_MB,
            max_reply_mb=1,
            decode_workers=2,
            models={"reader": {"transcriber": "m"}, "via-chat": {"uploads_via": "chat"}},
            env={"HF_HUB_OFFLINE": "1"},
        )
        self.worker = psutil.Process(self.gateway.process.pid)

    async def answer(self, call):
        streams = (call.json or dict(call.form)).get("stream")
        call.raw = call.json = call.file = None
        while not self.go_on.is_set():
            await asyncio.sleep(0.01)
        if streams:
            piece = event(chunk({"content": "word " * 13_000}))
            return await stream(call, [*[piece] * 1200, chunk(None, "stop"), event(b"[DONE]")])
        if call.path.endswith("/speech"):
            return web.Response(body=tone(1), content_type="audio/wav")
        return completion(text="Hi there.") | {"text": "Hi there.", "output": []}

    def waiting_for_memory(self):
        shown = self.gateway.http.get("/metrics").text
        return float(re.search(r'requests_waiting{resource="memory"} (\S+)', shown)[1])

    def burst(self, requests, *, extra=0):
        """Sends them all at once, checks every process's peak, and returns the replies' starts."""
        http, answered = self.gateway.http, []

        def send(request):
            with contextlib.closing(http.send(request, stream=True)) as reply:
                answered.append(reply)
                self.go_on.wait()
                starts = [piece[:300] for piece in reply.iter_raw()]
            assert b"The body is larger" not in b"".join(starts[:1])  # it would test nothing
            return reply.status_code, b"".join(starts[:1])

        def is_stuck():
            held = self.upstream.in_flight + self.waiting_for_memory()
            return len(answered) + held >= len(requests) or any(one.done() for one in replies)

        built = {id(request): request for request in requests}
        built = {name: http.build_request(**request) for name, request in built.items()}
        for request in built.values():
            request.read()
        for process in (self.worker, *self.worker.children()):
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # resets its peak
        self.go_on.clear()
        with ThreadPoolExecutor(len(requests)) as pool:
            replies = [pool.submit(send, built[id(request)]) for request in requests]
            try:
                wait_for(is_stuck, 120)
            finally:
                self.go_on.set()
        self.check_peaks(len(requests), extra)
        return [reply.result() for reply in replies]

    def check_peaks(self, count, extra):
        formula = (
            allowance("Each worker")[0]
            + allowance("Bodies and audio")[0] * INFLIGHT_MB
            + allowance("The request that overdraws")[0] * BODY_MB
            + (allowance("Each connection")[0] + allowance("Each request that waits")[0]) * count
        )
        print(f"The worker peaked at {peak(self.worker):.0f} of {formula + extra:.0f} MiB.")
        assert peak(self.worker) <= formula + extra
        for child in self.worker.children():
            is_reports = "reports" in child.cmdline()[-1]
            part = "A worker's reports" if is_reports else "Each of `decode_workers`"
            print(f"{part} peaked at {peak(child):.0f} MiB.")
            assert peak(child) <= max(allowance(part)), part


def peak(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


@pytest.fixture(scope="module")
def rig(servers):
    return Rig(servers)


def statuses(replies):
    return {status for status, _ in replies}


@pytest.mark.parametrize("name", ROUTES)
def test_large_bodies_on_a_proxied_route(rig, name):
    route = ROUTES[name]
    clip = tone(25, 64000) if is_upload(route) else None
    assert statuses(
        rig.burst([request_for(route, TEXT, clip)] * (8 if name == "detokenize" else 30))
    ) == {200}


def long_clips(route, **fields):
    """Small requests for much audio. The last asks for more than any one request may have."""
    requests = [request_for(route, clip=flac(150), format="flac", **fields)] * 10
    if is_upload(route):
        return [*requests, request_for(route, clip=flac(2400), format="flac", **fields)]
    many = {"input" if route.name == "responses" else "messages": user([audio_part(flac(600))] * 8)}
    return [*requests, request_for(route, **fields | many)]


AUDIO_ROUTES = [(name, "m") for name, route in ROUTES.items() if takes_audio(route)]


@pytest.mark.parametrize(
    ("name", "model"),
    [*AUDIO_ROUTES, ("responses", "m"), ("chat", "reader"), ("transcriptions", "via-chat")],
)
def test_long_clips_on_a_proxied_route(rig, name, model):
    headers = {"x-earpiece-ablate": "noise"}  # so that all of each clip is in memory
    if name == "tokenize":  # whose answers cannot be joined
        headers["x-earpiece-long-audio"] = "whole"
    requests = [one | {"headers": headers} for one in long_clips(ROUTES[name], model=model)]
    *usual, (last, _) = rig.burst(requests)
    assert (statuses(usual), last in (200, 400, 413)) == ({200}, True), usual[0]


def test_live_sessions_that_send_faster_than_the_model_answers(rig):
    def talk(_):
        with session(rig.gateway, manual=True, ping_interval=None) as live:
            live.append(voice(80), size=BODY_MB * MIB // 2)
            return live.turn(b"")["usage"]["seconds"]

    Path(f"/proc/{rig.worker.pid}/clear_refs").write_text("5")
    rig.go_on.clear()
    with ThreadPoolExecutor(12) as pool:
        turns = pool.map(talk, range(12))
        try:
            wait_for(rig.waiting_for_memory, 120)
        finally:
            rig.go_on.set()
        assert list(turns) == [80] * 12
    rig.check_peaks(12, allowance("Live sessions")[0])


def test_a_long_prompt_that_goes_with_each_chunk(rig):
    content = [audio_part(flac(30), "flac"), {"type": "text", "text": TEXT}]
    options = {"task_type": "asr", "chunk_seconds": 4}
    request = request_for(CHAT, messages=user(content), earpiece=options)
    assert statuses(rig.burst([request] * 6)) == {200}


def option_cases():
    """Every value of an option that has a few, the least of a number, and all labels together."""
    labels = {}
    for name, schema in OPTION_SCHEMAS.items():
        if name == "reference":
            yield {name: "word " * 2000}
        elif name == "perturb":
            yield from ({name: kind} for kind in ("noise:10", "speed:0.5"))
        elif name == "channels":
            yield from ({name: channels} for channels in ("split", 0))
        elif schema.get("type") in ("string", "integer"):
            labels[name] = "asr" if schema["type"] == "string" else 1
        else:
            yield from (
                {name: value} for value in schema.get("enum", [schema.get("minimum", True)])
            )
    yield labels


@pytest.mark.parametrize("options", list(option_cases()), ids=lambda options: str(options)[:30])
def test_an_option(rig, options):
    extra = allowance("The queue of captured")[0] if "capture" in options else 0
    requests = long_clips(CHAT, earpiece=options)
    *usual, (last, _) = rig.burst(requests[-3:] if "vad" in options else requests, extra=extra)
    if b"vad_unavailable" in usual[0][1] or b"VAD model" in usual[0][1]:
        pytest.skip("there is no VAD model on this machine")
    wanted = 400 if "refuse" in options.values() else 200
    assert (statuses(usual), last in (200, 400, 413)) == ({wanted}, True), usual[0]


@pytest.mark.parametrize("name", [name for name, route in ROUTES.items() if can_stream(route)])
def test_a_stream_of_74_mib(rig, name):
    request = request_for(ROUTES[name], clip=tone(1), stream=True)
    for headers in ({}, {"x-earpiece-capture": "true"}):
        [(status, start)] = rig.burst([request | {"headers": headers}])
        assert status == 200 or b"max_reply_mb" in start


@pytest.fixture(scope="module")
def sample(rig):
    """The id of a captured request with much text and a long clip, in a run with many scores."""
    rig.go_on.set()
    options = {"run": "large", "capture": True, "long_audio": "whole", "reference": "Hi"}
    content = [audio_part(flac(300), "flac"), {"type": "text", "text": TEXT}]
    reply = rig.gateway.chat(content, earpiece=options)  # it is captured even if it is refused
    request_id = reply.headers["x-earpiece-request-id"]
    assert rig.gateway.http.get(f"/samples/{request_id}").json()["capture"]["audio"]
    for model in "ab":
        rows = [{"model": model, "task": n, "scores": {"reward": n % 2}} for n in range(5000)]
        rig.gateway.http.post("/scores?run=large", json=rows).raise_for_status()
    return request_id


# A row of each route's body. A batch has as many as fit in just under 1 MiB.
ROWS = {
    "/scores": {"model": "m", "task": "t", "repeat": 0, "scores": {"reward": 1}},
    "/plan": {"model": "m", "task": "t"},
    "/notes": {"task": "t", "question": "Who speaks?", "reference": "a fox " * 100},
    "/imports": {"kind": "score", "run": "posted", "time": 1, "imported": "harness"}
    | {"model": "m", "task": "t", "repeat": 0, "scores": {"reward": 1}},
}
RUN = {"run": "large"}
REWARDS = RUN | {"field": "reward"}
QUERIES = {
    **dict.fromkeys(("/samples/failures", "/runs/results"), RUN),
    **dict.fromkeys(("/stats/table", "/samples/lengths"), REWARDS),
    "/stats": RUN | {"tasks": True},
    "/stats/compare": REWARDS | {"model": "a", "other_model": "b"},
    "/stats/errors": RUN | {"model": "m"},
    "/samples": REWARDS | {"q": "hi"},
    "/samples/differences": REWARDS | {"model": "a", "other_model": "b"},
    "/records": RUN | {"scores": True},
}


@pytest.mark.parametrize(("method", "path"), own_routes())
def test_a_route_of_the_gateways_own(rig, sample, method, path):
    url = path.format(request_id=sample, number=0, name="app.js", run="posted")
    request = {"method": method, "url": url, "params": QUERIES.get(path)}
    count = 16 if sample in url else 6
    if path.endswith("/client_secrets"):
        request |= {"json": {"session": {"audio": {"input": {"noise_reduction": None}}}}}
    elif method == "POST":
        tasks = range(MIB // (len(json.dumps(ROWS[path])) + 8))
        rows = [ROWS[path] | {"task": str(task)} for task in tasks]
        request |= {"json": rows, "params": {"run": "posted"}}
    got = statuses(rig.burst([request] * count))
    assert got <= {200, 307} or (method, got - {200}) == ("DELETE", {404})
