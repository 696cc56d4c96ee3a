"""One contender's turn: start it, put it under each load, and note the figures."""

import asyncio
import json
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from benchmarks.peers.clips import CLIP_LOADS, ClipLoad
from benchmarks.peers.contenders import DIRECT, KEY, LITELLM, OURS, running
from benchmarks.peers.loads import LOADS, START
from benchmarks.support.load import Client, Result, drive
from benchmarks.support.meter import MIB, Meter

SETTLE_SECONDS = 0.25  # work that a gateway does after a reply has left is its cost too


async def turn(contender, names, upstream_port):
    """The figures of each of the named loads."""
    loads = {name: LOADS[name] for name in LOADS if name in names}
    if contender in (DIRECT, LITELLM):
        loads = {name: load for name, load in loads.items() if name not in CLIP_LOADS}
    if contender == DIRECT:
        return {n: _timing(await _drive(upstream_port, x, DIRECT)) for n, x in loads.items()}
    figures = {}
    warm = {name: load for name, load in loads.items() if not load.cold}
    cold = [{name: load} for name, load in loads.items() if load.cold]
    for group in filter(None, [warm, *cold]) if loads else [{}]:
        figures |= await _one_process(contender, group, upstream_port)
    return {name: found for name, found in figures.items() if name in names}


async def _one_process(contender, loads, upstream_port):
    with tempfile.TemporaryDirectory() as name:
        folder, started = Path(name), time.perf_counter()
        with running(contender, upstream_port, folder) as (process, port):
            await _first_answer(contender, process, port, folder / "log")
            meter = Meter(process.pid)
            start = {"start_s": time.perf_counter() - started, "peak_mib": meter.peak_mib()}
            warm_up = await _drive(port, LOADS["single"], contender)
            figures = {n: await _metered(meter, port, x, contender) for n, x in loads.items()}
            if contender in OURS:
                answered = sum(found["answered"] + found["unmetered"] for found in figures.values())
                await _check_records(port, 1 + len(warm_up.latencies) + answered)
            return {START: start, **figures}


async def _first_answer(contender, process, port, log):
    load, client, deadline = LOADS["single"], Client(port), time.monotonic() + 300
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            if not load.checker(contender)(await client.send(load.request)):
                return client.close()
        await asyncio.sleep(0.005)
    raise SystemExit(f"{contender} gave no right answer. Its log ends:\n{log.read_text()[-3000:]}")


async def _drive_clips(port, load, contender, seconds):
    """Like `drive`, but each request is made afresh."""
    result, started = Result(), time.perf_counter()

    async def one_connection():
        client, first = Client(port), True
        while first or time.perf_counter() - started < seconds:
            (request, fault), first, sent = load.next_request(contender), False, time.perf_counter()
            if wrong := fault(await client.send(request)):
                result.errors[wrong] += 1
            else:
                result.latencies.append(time.perf_counter() - sent)
        client.close()

    await asyncio.gather(*(one_connection() for _ in range(load.in_flight)))
    result.seconds = time.perf_counter() - started
    return result


async def _drive(port, load, contender):
    if isinstance(load, ClipLoad):
        return await _drive_clips(port, load, contender, load.seconds)
    shape = {"in_flight": load.in_flight, "seconds": load.seconds, "ramp": load.ramp}
    return await drive(port, load.request, fault=load.checker(contender), **shape)


async def _metered(meter, port, load, contender):
    # One request on each connection first, so that the decoders' start is not counted.
    is_clip = isinstance(load, ClipLoad)
    warm_up = await _drive_clips(port, load, contender, seconds=0) if is_clip else Result()
    meter.reset_peak()
    cpu, memory = meter.cpu_seconds(), meter.memory_mib()
    result = await _drive(port, load, contender)
    await asyncio.sleep(SETTLE_SECONDS)
    figures = _timing(result) | {"unmetered": len(warm_up.latencies)}
    if result.latencies:
        figures["cpu_ms"] = 1000 * (meter.cpu_seconds() - cpu) / len(result.latencies)
        figures["peak_mib"] = meter.peak_mib()
        if load.cold:
            figures["growth"] = (figures["peak_mib"] - memory) * MIB / len(load.request)
    return figures


def _timing(result):
    figures = {"answered": len(result.latencies), "faults": dict(result.errors)}
    if result.latencies:
        figures["per_second"] = len(result.latencies) / result.seconds
        figures |= {f"p{p}_ms": 1000 * result.percentile(p) for p in (50, 99)}
    return figures


async def _check_records(port, answered):
    """Speed counts only if each answered request was recorded."""
    client = Client(port)
    head = f"GET /records?run=default HTTP/1.1\r\nhost: 127.0.0.1\r\napi-key: {KEY}\r\n\r\n"
    reply = await client.send(head.encode())
    client.close()
    outcomes = Counter(json.loads(line).get("outcome") for line in reply.body.splitlines())
    if outcomes["ok"] != answered:
        raise SystemExit(f"Earpiece gave {answered} right answers, but recorded {dict(outcomes)}.")
