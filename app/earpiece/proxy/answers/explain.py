"""Shows what a request would become, with audio and keys left out, and sends nothing."""

from contextlib import aclosing

from earpiece.proxy.audio.read import Clip
from earpiece.proxy.call import with_audio
from earpiece.proxy.exchange import Answer, Exchange, FinalBody, Findings
from earpiece.proxy.plan import Plan
from earpiece.wire.body import Blob, Json, dumps
from earpiece.wire.request.shapes import AudioPart, Slot, naming
from earpiece.wire.secrets import without_url_secrets


async def explain(exchange: Exchange, plan: Plan) -> Answer:
    """For a long clip, the body shown is that of its first chunk."""
    first, spans, upstream = None, [], plan.target.upstream
    if long := plan.audio.long:
        with naming(long.clip.slot.place):
            async with aclosing(await long.cut()) as chunks:
                async for chunk in chunks:
                    part, changes = long.part_for(chunk)
                    first, start, end = first or part, round(chunk.start, 3), round(chunk.end, 3)
                    spans.append({"start": start, "end": end, "silent": part is None})
                    spans[-1] |= {"channel": chunk.pack.channel} if chunk.pack else {}
                    yield Findings(changes, chunks=len(spans))
    body, upload = with_audio(plan, first or AudioPart(None, "wav"))
    shown = {
        "upstream": upstream.name,
        "provider": upstream.provider.name,
        "model": plan.target.name,
        "url": str(upstream.replicas.all[0].url(plan.rules.route).with_query(None)),
        "header_names": sorted(upstream.address.headers_for(exchange.who.key)),
        "body": without_url_secrets(body | {"file": f"audio.{upload.format}"} if upload else body),
        "changes": list(exchange.attempt.changes),
        "audio": [_describe(slot, plan.audio.clips.get(slot)) for slot in plan.request.slots],
        "chunks": spans,
        "chunk_settings": _chunk_settings(plan),
        "task": exchange.task,
        "fallbacks": plan.target.settings.fallbacks,
    }
    yield FinalBody(dumps(shown, _leave_out))


def _chunk_settings(plan: Plan) -> Json:
    """The model's own, which a request's options override. None leaves it to the request's kind."""
    own, provider = plan.target.settings, plan.rules.audio
    return {
        "long_audio": own.long_audio,
        "chunk_seconds": own.chunk_seconds or (provider.chunk_seconds if provider else None),
        "cut": own.cut or "pause",
        "vad": bool(own.vad),
        "guard": own.guard,
    }


def _describe(slot: Slot, clip: Clip | None) -> Json:
    if clip is None:
        return {"param": slot.place}
    facts = {"format": clip.info.format, "seconds": round(clip.info.seconds, 3)}
    return {"param": slot.place, **facts, "bytes": clip.content.size}


def _leave_out(blob: Blob) -> str:
    return f"{blob.prefix}[{len(blob.text)} characters left out]"
