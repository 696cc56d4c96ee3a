"""Lists every model under a name that routes to it."""

import asyncio
from contextlib import closing, suppress

from earpiece.errors import BadReply, GatewayError, TimedOut
from earpiece.proxy.exchange import Answer, FinalBody, Findings
from earpiece.proxy.routing import Router
from earpiece.routes.passthrough import MODELS
from earpiece.upstream.http import Reply
from earpiece.upstream.upstream import Call, Caller, Upstream
from earpiece.wire.body import Json, as_dict, dicts, dumps, loads
from earpiece.wire.reply.errors import raise_if_error

_LIST_SECONDS = 5  # one slow upstream must not hold up the list of all


async def list_models(router: Router, caller: Caller) -> Answer:
    upstreams = list(router.upstreams.values())
    if len(upstreams) == 1 and not router.aliases:
        yield FinalBody(await upstreams[0].call(Call(MODELS), caller, _read))
        return
    served: dict[Upstream, dict[str, Json]] = {}

    async def ask(upstream: Upstream) -> None:
        with suppress(GatewayError):
            served[upstream] = await models_of(upstream, caller)

    await asyncio.gather(*map(ask, upstreams))
    yield Findings([f"unlisted:{u.name}" for u in upstreams if u not in served])
    models = {}
    for alias, target in router.aliases.items():
        own = served.get(target.upstream, {}).get(target.name or "", {})
        models[alias] = _listed(own, alias, target.upstream)
    for upstream in upstreams:
        for name, model in served.get(upstream, {}).items():
            routed = name if upstream is router.default else f"{upstream.name}:{name}"
            models.setdefault(routed, _listed(model, routed, upstream))
    yield FinalBody(dumps({"object": "list", "data": list(models.values())}))


def _listed(model: Json, name: str, upstream: Upstream) -> Json:
    """Some providers leave out fields that OpenAI's clients require."""
    required = {
        "created": model.get("created") or 0,
        "owned_by": model.get("owned_by") or upstream.name,
    }
    return {**model, **required, "id": name, "object": "model"}


async def models_of(upstream: Upstream, caller: Caller) -> dict[str, Json]:
    try:
        async with asyncio.timeout(_LIST_SECONDS):
            listed = loads(await upstream.call(Call(MODELS, retry=False), caller, _read))
    except TimeoutError:
        raise TimedOut(f"Upstream '{upstream.name}' did not list its models in time.") from None
    models = dicts(as_dict(listed).get("data") or listed)  # Together answers with a bare list
    return {model["id"]: model for model in models if isinstance(model.get("id"), str)}


async def _read(reply: Reply) -> bytes:
    with closing(reply):
        raw = await reply.read()
    if not isinstance(listed := loads(raw), dict | list):
        raise BadReply("The upstream's list of models is not JSON. Check its base_url.")
    raise_if_error(listed)
    return raw
