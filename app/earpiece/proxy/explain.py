"""Shows what a request would become, with audio and keys left out, and sends nothing."""

from contextlib import aclosing

from earpiece.proxy.clips import Clip
from earpiece.proxy.exchange import Exchange, Last
from earpiece.proxy.plan import Plan
from earpiece.wire.body import Blob, Json, dumps
from earpiece.wire.request.parts import AudioPart
from earpiece.wire.request.shapes import Slot


async def explain(exchange: Exchange, plan: Plan, clips: dict[Slot, Clip]) -> Last:
    """For a long clip, the body is that of its first chunk."""
    first, spans = await _cut(plan)
    exchange.attempt.chunks = len(spans) or exchange.attempt.chunks
    upstream = plan.target.upstream
    body, upload = plan.filled(first)
    shown = {
        "upstream": upstream.name,
        "provider": upstream.provider.name,
        "model": plan.target.name,
        "url": str(upstream.replicas.all[0].url(plan.path).with_query(None)),
        "header_names": sorted(upstream.address.headers_for(exchange.client_key)),
        "body": body | {"file": f"audio.{upload.format}"} if upload else body,
        "changes": list(exchange.attempt.changes),
        "audio": [_describe(slot, clips.get(slot)) for slot in plan.request.slots],
        "chunks": spans,
        "task": exchange.task,
        "fallbacks": plan.target.settings.fallbacks,
    }
    return Last(dumps(shown, _leave_out))


async def _cut(plan: Plan) -> tuple[AudioPart | None, list[Json]]:
    if plan.audio.long is None:
        return None, []
    first, spans = None, []
    async with aclosing(plan.audio.long.chunks()) as chunks:
        async for chunk, piece in chunks:
            first = first or piece
            start, end = round(chunk.start, 3), round(chunk.end, 3)
            spans.append({"start": start, "end": end, "silent": chunk.silent})
    return first or AudioPart(None, "wav"), spans


def _describe(slot: Slot, clip: Clip | None) -> Json:
    if clip is None:
        return {"param": slot.place}
    facts = {"format": clip.info.format, "seconds": round(clip.info.seconds, 3)}
    return {"param": slot.place, **facts, "bytes": clip.content.size}


def _leave_out(blob: Blob) -> str:
    return f"{blob.prefix}[{len(blob.text)} characters left out]"
