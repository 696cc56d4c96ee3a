"""Lists every model under a name that routes to it."""

import asyncio
from contextlib import closing

from earpiece.errors import BadReply, GatewayError, TimedOut
from earpiece.proxy.exchange import Exchange, Last
from earpiece.proxy.routing import Router
from earpiece.upstream.http import Reply
from earpiece.upstream.upstream import Call, Upstream
from earpiece.wire.body import Json, as_dict, dicts, dumps, loads
from earpiece.wire.reply.errors import raise_if_error

_LIST_SECONDS = 5  # one slow upstream must not hold up the list of all


async def list_models(exchange: Exchange, router: Router) -> Last:
    upstreams = list(router.upstreams.values())
    if len(upstreams) == 1 and not router.aliases:
        return Last(await upstreams[0].call(Call("/models"), exchange, _read))
    lists = await asyncio.gather(*(_models_if_up(upstream, exchange) for upstream in upstreams))
    served = dict(zip(upstreams, lists, strict=True))
    models = {}
    for alias, target in router.aliases.items():
        own = served[target.upstream].get(target.name or "", {})
        usual = {"object": "model", "created": 0, "owned_by": target.upstream.name}
        models[alias] = {**usual, **own, "id": alias}
    for upstream, by_name in served.items():
        for name, model in by_name.items():
            routed = name if upstream is router.default else f"{upstream.name}:{name}"
            models.setdefault(routed, {**model, "id": routed})
    return Last(dumps({"object": "list", "data": list(models.values())}))


async def _models_if_up(upstream: Upstream, exchange: Exchange) -> dict[str, Json]:
    try:
        return await models_of(upstream, exchange)
    except GatewayError:
        exchange.attempt.report(f"unlisted:{upstream.name}")
        return {}


async def models_of(upstream: Upstream, exchange: Exchange) -> dict[str, Json]:
    try:
        async with asyncio.timeout(_LIST_SECONDS):
            listed = loads(await upstream.call(Call("/models", patient=False), exchange, _read))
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
