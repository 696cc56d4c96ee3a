"""Asks each model to write down a clip of known words, and judges what comes back."""

import asyncio
from dataclasses import dataclass

from earpiece.check.probe import Probe, ProbeResult
from earpiece.check.sentence import send_sentence, words_heard
from earpiece.routes import Route
from earpiece.routes.chat import CHAT
from earpiece.routes.transcription import TRANSCRIPTIONS
from earpiece.upstream.upstream import Upstream
from earpiece.wire.body import as_dict, dicts

_NOT_REACHED = ("upstream_unreachable", "upstream_timeout")


@dataclass
class Verdict:
    """What the check found out about one model. None means that it could not tell."""

    model: str
    reachable: bool | None = None
    key_accepted: bool | None = None
    heard: bool | None = None
    detail: str = ""
    said: str = ""
    route: Route = CHAT  # on which it answered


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
    route: Route = CHAT
    outcome, note = await send_sentence(probe, route, model), ""
    if outcome.status == 404 or not outcome.was_sent:  # it may be a model that only transcribes
        upload = await send_sentence(probe, TRANSCRIPTIONS, model)
        if upload.status == 200:
            outcome, route = upload, TRANSCRIPTIONS
            note = " (By upload only. For chat, set 'audio_via: transcriptions'.)"
    if not outcome.was_sent:
        hello = {"role": "user", "content": [{"type": "text", "text": "Say hello."}]}
        verdict = _judge_call(model, await probe.send(CHAT, {"model": model, "messages": [hello]}))
        verdict.heard, verdict.detail = False, outcome.message
        return verdict
    verdict = _judge_call(model, outcome)
    if outcome.status == 200:
        verdict.said, verdict.route = outcome.text, route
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
