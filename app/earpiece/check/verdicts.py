"""Asks each model to write down a clip of known words, and judges what comes back."""

import asyncio
from dataclasses import dataclass
from importlib.resources import files

import pybase64

from earpiece.check.probe import Probe, ProbeResult
from earpiece.routes.chat import CHAT
from earpiece.routes.transcription import TRANSCRIPTIONS
from earpiece.scoring.wer import normalise
from earpiece.upstream.upstream import Upstream
from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.reply.stats import ReplyStats

_PROMPT = "Write down exactly what is said in this audio."
_SHARE_HEARD = 0.6  # of the clip's words; a model that heard nothing guesses "the" and "is" at most
_NOT_REACHED = ("upstream_unreachable", "upstream_timeout")


@dataclass
class Verdict:
    """None stands for what could not be found out."""

    model: str
    reachable: bool | None = None
    key_accepted: bool | None = None
    heard: bool | None = None
    detail: str = ""


async def check_models(probe: Probe, chosen: list[str]) -> list[Verdict]:
    """With none chosen: every alias, and all that is served by an upstream with no alias."""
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
    recordings = files("earpiece") / "recordings"
    data = pybase64.b64encode_as_string((recordings / "check.wav").read_bytes())
    audio: Json = {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}
    outcome = await probe.send(CHAT, _chat(model, audio, {"type": "text", "text": _PROMPT}))
    note = ""
    if outcome.status == 404 or not outcome.was_sent:  # it may be a model that only transcribes
        upload = await probe.send(
            TRANSCRIPTIONS, {"model": model, "input_audio": audio["input_audio"]}
        )
        if upload.status == 200:
            outcome, note = upload, " (By upload only. For chat, set 'audio_via: transcriptions'.)"
    if not outcome.was_sent:
        hello = await probe.send(CHAT, _chat(model, {"type": "text", "text": "Say hello."}))
        verdict = _judge_call(model, hello)
        verdict.heard, verdict.detail = False, _message(outcome)
        return verdict
    verdict = _judge_call(model, outcome)
    if outcome.status == 200:
        stats = ReplyStats()
        stats.add(outcome.body)
        said = " ".join("".join(stats.texts).split())
        known = set(normalise((recordings / "check.txt").read_text("utf-8")).split())
        verdict.heard = len(known & set(normalise(said).split())) >= _SHARE_HEARD * len(known)
        verdict.detail = f'"{said[:200]}"{note}'
    elif verdict.key_accepted:
        verdict.heard = False
    return verdict


def _chat(model: str, *parts: Json) -> Json:
    return {"model": model, "messages": [{"role": "user", "content": list(parts)}]}


def _judge_call(model: str, outcome: ProbeResult) -> Verdict:
    verdict = Verdict(model, detail=_message(outcome))
    if outcome.was_sent:
        verdict.reachable = as_dict(outcome.body.get("error")).get("code") not in _NOT_REACHED
    if verdict.reachable and outcome.status < 500:
        # Gemini answers a bad key with 400.
        is_refused = outcome.status in (401, 403) or "api key" in verdict.detail.lower()
        verdict.key_accepted = not is_refused
    return verdict


def _message(outcome: ProbeResult) -> str:
    return str(as_dict(outcome.body.get("error")).get("message", ""))
