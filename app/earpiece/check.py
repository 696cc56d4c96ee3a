"""The probes of `earpiece check`: does a model answer, does it hear, and for how many seconds?"""

import asyncio
import io
import wave
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pybase64

from earpiece.errors import GatewayError
from earpiece.proxy.answers.models import models_of
from earpiece.proxy.pipeline import Pipeline
from earpiece.routes import Route
from earpiece.routes.chat import CHAT
from earpiece.routes.transcription import TRANSCRIPTIONS
from earpiece.scoring.error_rates import normalise
from earpiece.settings import Settings
from earpiece.store.store import Store
from earpiece.telemetry.metrics import Metrics
from earpiece.upstream.upstream import Caller, Upstream
from earpiece.wire.body import Json, as_dict, dicts, loads
from earpiece.wire.reply.answers import without_asr_header
from earpiece.wire.reply.errors import scrub
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.request import Request

_WAIT_SECONDS = 120
_RECORDINGS = files("earpiece") / "recordings"
_PROMPT = "Write down exactly what is said in this audio."
_SHARE_HEARD = 0.6  # a model that heard nothing guesses "the" and "is" at most
# The check is of the model, so the gateway must send the clip whole and leave the answer alone.
_AS_IT_IS = {"long_audio": "whole", "vad": False, "guard": "off", "strict": False}
_NOT_REACHED = ("upstream_unreachable", "upstream_timeout")
# Windows in seconds. The usual ones are tried first, and then those between two of them.
_USUAL = (10, 30, 60, 120, 300, 600, 1200, 1800)
_ALL = (*range(3, 120), *range(120, 600, 5), *range(600, 1801, 30))
_TOO_LONG = (400, 413, 422)  # the statuses with which backends refuse a clip


class ProbeResult(NamedTuple):
    """The gateway's answer to one request."""

    status: int
    body: Json
    was_sent: bool  # False if the gateway refused it before any call

    @property
    def text(self) -> str:
        """What the model said, on one line."""
        stats = ReplyStats()
        stats.add(self.body)
        return " ".join("".join(stats.texts).split())

    @property
    def message(self) -> str:
        """The error's message, if there is one."""
        return str(as_dict(self.body.get("error")).get("message", ""))


class Probe:
    """Sends requests through a pipeline in this process, which needs no server."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self.router = pipeline, pipeline.router

    async def send(self, route: Route, body: Json) -> ProbeResult:
        exchange, reply, error = await self._pipeline.run(Request(body), route=route)
        was_sent = any(caller.tries for caller in exchange.callers)
        return ProbeResult(error.status if error else 200, as_dict(loads(reply.data)), was_sent)

    async def chat(self, model: str, seconds: int = 0) -> ProbeResult:
        """Sends the sentence at the end of a clip of this length, after silence."""
        content = [{"type": "input_audio", **_audio(seconds)}, {"type": "text", "text": _PROMPT}]
        messages = [{"role": "user", "content": content}]
        return await self.send(CHAT, {"model": model, "messages": messages, "earpiece": _AS_IT_IS})

    async def upload(self, model: str, seconds: int = 0) -> ProbeResult:
        """Sends the same clip as `chat`, to be transcribed."""
        body = {"model": model, **_audio(seconds), "earpiece": _AS_IT_IS}
        return await self.send(TRANSCRIPTIONS, body)

    async def models(self, upstream: Upstream) -> ProbeResult:
        try:
            served = await models_of(upstream, Caller(None, {}))
        except GatewayError as error:
            scrub(error, upstream.address.private_texts)
            return ProbeResult(error.status, error.body(), True)
        return ProbeResult(200, {"data": list(served.values())}, True)


@asynccontextmanager
async def open_probe(settings: Settings) -> AsyncIterator[Probe]:
    """The probe stores no records, does not wait for a loading upstream, and uses no fallbacks."""
    with TemporaryDirectory(prefix="earpiece-check-") as folder:
        settings = settings.model_copy(
            update={"data_dir": Path(folder), "redis_url": None}, deep=True
        )
        for model in settings.models.values():
            model.fallbacks = []
        store = Store(settings)
        pipeline = Pipeline(settings, store, Metrics((), has_redis=False), None)
        for upstream in pipeline.router.upstreams.values():
            upstream.settings.startup_wait_seconds = 0
            upstream.settings.retries = min(upstream.settings.retries, 1)
            upstream.settings.timeout_seconds = min(
                upstream.settings.timeout_seconds, _WAIT_SECONDS
            )
        await store.start()
        try:
            yield Probe(pipeline)
        finally:
            await pipeline.close()
            await store.close()


def words_heard(said: str) -> list[str]:
    """Returns the sentence's words that are in `said`, or none if they are few enough to guess."""
    known = normalise((_RECORDINGS / "check.txt").read_text("utf-8")).split()
    answer = normalise(without_asr_header(said)).split()
    heard = [word for word in known if word in answer]
    return heard if len(heard) >= _SHARE_HEARD * len(known) else []


def _audio(seconds: int) -> Json:
    out = io.BytesIO()
    with (
        wave.open(io.BytesIO((_RECORDINGS / "check.wav").read_bytes())) as sentence,
        wave.open(out, "wb") as clip,
    ):
        clip.setparams(sentence.getparams())
        speech = sentence.readframes(sentence.getnframes())
        clip.writeframes(speech.rjust(seconds * clip.getframerate() * clip.getsampwidth(), b"\0"))
    return {"input_audio": {"data": pybase64.b64encode_as_string(out.getvalue()), "format": "wav"}}


@dataclass
class Verdict:
    """What the check found out about one model. None means that it could not tell."""

    model: str
    reachable: bool | None = None
    key_accepted: bool | None = None
    heard: bool | None = None
    detail: str = ""
    said: str = ""
    send: Callable[[Probe, str, int], Awaitable[ProbeResult]] = Probe.chat  # how it answered


async def check_models(probe: Probe, chosen: list[str]) -> list[Verdict]:
    """If none is chosen, checks every alias, and the models of each upstream that has no alias."""
    names, verdicts = list(chosen or probe.router.aliases), []
    aliased = {target.upstream for target in probe.router.aliases.values()}
    for upstream in () if chosen else probe.router.upstreams.values():
        if upstream not in aliased:
            served, fault = await _served_by(probe, upstream)
            names += served
            verdicts += [fault] if fault else []
    return [*await asyncio.gather(*(_check(probe, name) for name in names)), *verdicts]


async def _served_by(probe: Probe, upstream: Upstream) -> tuple[list[str], Verdict | None]:
    outcome = await probe.models(upstream)
    prefix = "" if upstream is probe.router.default else f"{upstream.name}:"
    names = [f"{prefix}{model.get('id')}" for model in dicts(outcome.body.get("data"))]
    # A hosted provider lists hundreds of models, and each call costs money.
    if names and (upstream.provider.self_hosted or len(names) == 1):
        return names, None
    verdict = _judge_call(f"{upstream.name}:*", outcome)
    verdict.detail = verdict.detail or "Name a model with --model, or give it an alias."
    return [], verdict


async def _check(probe: Probe, model: str) -> Verdict:
    outcome, send, note = await probe.chat(model), Probe.chat, ""
    if outcome.status == 404 or not outcome.was_sent:  # it may be a model that only transcribes
        upload = await probe.upload(model)
        if upload.status == 200:
            outcome, send = upload, Probe.upload
            note = " (By upload only. For chat, set 'audio_via: transcriptions'.)"
    if not outcome.was_sent:
        hello = {"role": "user", "content": [{"type": "text", "text": "Say hello."}]}
        verdict = _judge_call(model, await probe.send(CHAT, {"model": model, "messages": [hello]}))
        verdict.heard, verdict.detail = False, outcome.message
        return verdict
    verdict = _judge_call(model, outcome)
    if outcome.status == 200:
        verdict.said, verdict.send = outcome.text, send
        verdict.heard = bool(words_heard(verdict.said))
        verdict.detail = f'"{verdict.said[:200]}"{note}'
    elif verdict.key_accepted:
        verdict.heard = False
    return verdict


def _judge_call(model: str, outcome: ProbeResult) -> Verdict:
    verdict = Verdict(model, detail=outcome.message)
    if outcome.was_sent:
        verdict.reachable = as_dict(outcome.body.get("error")).get("code") not in _NOT_REACHED
    if verdict.reachable and outcome.status < 500:
        # Gemini answers a bad key with 400.
        is_refused = outcome.status in (401, 403) or "api key" in verdict.detail.lower()
        verdict.key_accepted = not is_refused
    return verdict


@dataclass
class HearingWindow:
    """The longest clip whose end a model heard, and what happened to a longer one."""

    seconds: int = _ALL[0]  # the sentence alone
    detail: str = f"It heard the end of a {_ALL[-1]} s clip. No longer one was tried."
    is_known: bool = True  # False if a failure that says nothing about length ended the search


async def find_window(probe: Probe, verdict: Verdict) -> HearingWindow:
    """Puts the sentence ever later in a clip, for a model that heard it alone."""
    window, missed_at = HearingWindow(), _ALL[-1] + 1
    while untried := [length for length in _ALL if window.seconds < length < missed_at]:
        length = _next_length(untried, window.seconds)
        result = await verdict.send(probe, verdict.model, length)
        # A model that hears only the sentence's start still gets most of its words.
        if words_heard(result.text)[-1:] == words_heard(verdict.said)[-1:]:
            window.seconds = length
        elif result.status == 200:
            missed_at, window.detail = length, f"It missed the end of a {length} s clip."
        elif result.status in _TOO_LONG:
            missed_at, window.detail = length, f"A {length} s clip was refused: {result.message}"
        else:
            detail = f"It heard {window.seconds} s. A {length} s clip failed: {result.message}"
            return HearingWindow(window.seconds, detail, is_known=False)
    return window


def _next_length(untried: list[int], heard: int) -> int:
    if usual := [length for length in untried if length in _USUAL]:
        return usual[0]
    return untried[0] if heard in _USUAL else untried[len(untried) // 2]
