"""Prometheus metrics. No label takes a value that clients choose freely."""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
    multiprocess,
)

from earpiece.records import Record

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # set when there are several workers

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)


class Metrics:
    """One worker's counters and gauges."""

    def __init__(self, aliases: Collection[str], *, has_redis: bool) -> None:
        self.aliases = aliases
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def labelled(kind: Any, name: str, text: str, *labels: str, **options: Any) -> Any:
            """A metric's `labels` method, remembering its answers."""
            return cache(
                kind(f"earpiece_{name}", text, labels, registry=registry, **options).labels
            )

        def gauge(name: str, text: str, mode: Any) -> Gauge:
            return Gauge(f"earpiece_{name}", text, registry=registry, multiprocess_mode=mode)

        self._requests = labelled(
            Counter, "requests", "Requests finished.", "route", "upstream", "model", "status"
        )
        self._latency = labelled(
            Histogram,
            "request_duration_seconds",
            "From a request's arrival to its last byte.",
            "route",
            "upstream",
            buckets=_SECONDS,
        )
        self._first_token = labelled(
            Histogram,
            "time_to_first_token_seconds",
            "From a streamed request's arrival to its first token.",
            "upstream",
            buckets=_SECONDS,
        )
        self._tokens = labelled(Counter, "tokens", "Tokens used.", "upstream", "kind")
        self._audio = labelled(Counter, "audio_seconds", "Audio in requests.", "upstream")
        self._chunks = labelled(Counter, "audio_chunks", "Chunks; an uncut clip is 1.", "upstream")
        self._changes = labelled(Counter, "changes", "Changes to requests.", "upstream", "kind")
        self._retries = labelled(Counter, "upstream_retries", "Calls tried again.", "upstream")
        self._flags = labelled(Counter, "flags", "Answers that look wrong.", "upstream", "kind")
        self._dropped = labelled(Counter, "captures_dropped", "Content not kept.", "reason")
        self.in_flight = gauge("requests_in_flight", "Requests being served.", "livesum")
        self._waiting = labelled(
            Gauge,
            "requests_waiting",
            "Requests that wait.",
            "resource",
            multiprocess_mode="livesum",
        )
        self._held = gauge("inflight_bytes", "Bodies and audio held in memory.", "livesum")
        self._spooled = gauge("spool_bytes", "Cut chunks kept on disk.", "livesum")
        self._watched: list[Callable[[], None]] = []
        self._backlog = gauge("journal_backlog", "Entries not yet in Redis.", "livemostrecent")
        self._writable = gauge("journal_writable", "1 if the journal takes writes.", "livemin")
        self._redis = gauge("redis_up", "1 if Redis answers.", "livemin") if has_redis else None

    def count(self, record: Record, retries: int = 0) -> None:
        upstream = record.upstream or "none"
        model = record.model if record.model in self.aliases else "other"
        self._requests(record.route, upstream, model, record.status).inc()
        if record.latency_s is not None:
            self._latency(record.route, upstream).observe(record.latency_s)
        if record.ttft_s is not None:
            self._first_token(upstream).observe(record.ttft_s)
        if record.prompt_tokens:
            self._tokens(upstream, "prompt").inc(record.prompt_tokens)
        if record.completion_tokens:
            self._tokens(upstream, "completion").inc(record.completion_tokens)
        if record.audio_seconds:
            self._audio(upstream).inc(record.audio_seconds)
        if record.chunks:
            self._chunks(upstream).inc(record.chunks)
        for change in record.changes:
            self._changes(upstream, change.partition(":")[0]).inc()
        for flag in record.flags:
            self._flags(upstream, flag).inc()
        if retries:
            self._retries(upstream).inc(retries)

    def drop_capture(self, reason: str) -> None:
        self._dropped(reason).inc()

    def watch(self, show: Callable[[], None]) -> None:
        """`show` sets some gauges. It is called on each `refresh`."""
        self._watched.append(show)

    def refresh(self) -> None:
        for show in self._watched:
            show()

    def show_load(self, waiting: Mapping[str, int], *, held: int, spooled: int) -> None:
        for resource, count in waiting.items():
            self._waiting(resource).set(count)
        self._held.set(held)
        self._spooled.set(spooled)

    def show_store(self, *, backlog: int, writable: bool, redis_up: bool | None) -> None:
        self._backlog.set(backlog)
        self._writable.set(writable)
        if self._redis:
            self._redis.set(bool(redis_up))

    def render(self) -> bytes:
        self.refresh()
        if not (folder := os.environ.get(SHARED_FOLDER)):
            return generate_latest(self._registry)
        _forget_dead_workers(Path(folder))
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)


def _forget_dead_workers(folder: Path) -> None:
    """Without this, a killed worker's requests would count as in flight for ever."""
    for pid in {int(file.stem.rpartition("_")[2]) for file in folder.glob("gauge_live*.db")}:
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            with suppress(FileNotFoundError):  # another worker was quicker
                multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]
