"""Answers a chat request with a reply built from chunks, or from a transcript."""

import time

from earpiece.proxy.chunks import hear
from earpiece.proxy.exchange import Exchange, Last
from earpiece.proxy.outputs import Editor, debug_field
from earpiece.proxy.plan import Plan
from earpiece.proxy.replies import ask
from earpiece.wire.body import Json, as_dict, dicts, dumps
from earpiece.wire.messages import text_of
from earpiece.wire.reply.joining import Joiner
from earpiece.wire.reply.sse import DONE, write_event
from earpiece.wire.reply.transcripts import as_chat_reply
from earpiece.wire.request.parts import AudioPart


async def answer_chat(exchange: Exchange, plan: Plan, editor: Editor | None) -> Last:
    request, attempt = plan.request, exchange.attempt
    head = {"id": f"chatcmpl-{exchange.id}", "created": int(time.time()), "model": plan.target.name}
    joiner = Joiner(head, choices=min(request.body.get("n") or 1, 128))

    async def ask_one(chunk: AudioPart | None) -> Json:
        reply = (await ask(exchange, plan, chunk)).parsed
        return as_chat_reply(reply) if plan.rules.is_form else reply

    async def take(reply: Json, start: float, end: float) -> tuple[str, Json]:
        if editor:
            editor.edit(reply)
        events, unmerged = joiner.add(reply)
        if request.stream:
            await exchange.send_events(b"".join(map(write_event, events)))
            attempt.stats.note_token()
        said = as_dict(dicts(reply["choices"])[0].get("message"))
        return text_of(said.get("content")).strip(), unmerged

    about = await hear(exchange, plan, ask_one, take) | debug_field(editor.blocks if editor else [])
    reply = joiner.reply()
    attempt.stats.add(reply if exchange.tries else reply | {"usage": None})
    if not request.stream:
        return Last(dumps(reply | {"earpiece": about} if about else reply))
    finish, *usage = joiner.last_events(with_usage=request.wants_usage)
    if about:  # the headers left before all changes were known
        finish["earpiece"] = about | {"changes": list(attempt.changes)}
    await exchange.send_events(b"".join(map(write_event, [finish, *usage])))
    return Last(DONE)
