"""Sends one chunk under the request's `guard`: a looping answer is flagged, or repaired."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from earpiece.errors import GatewayError
from earpiece.proxy.call import BufferedReply
from earpiece.proxy.complete import send_complete
from earpiece.proxy.loops.guard import LOOP, flags_for
from earpiece.proxy.plan import Plan
from earpiece.upstream.upstream import Caller
from earpiece.wire.body import JSON, Json
from earpiece.wire.reply.answers import answer_text, answers, remove_loops
from earpiece.wire.reply.joining import sum_usage
from earpiece.wire.reply.loops import has_loop
from earpiece.wire.request.shapes import AudioPart

# Just enough chance to leave a loop. Higher values lose real words.
RETRY_TEMPERATURE = 0.2


class GuardedReply(NamedTuple):
    """The reply to one chunk, and what the guard found in it or did to it."""

    reply: BufferedReply
    flags: tuple[str, ...] = ()
    first_answer: str | None = None  # the text that looped, if the reply was repaired
    resent_seconds: float = 0


async def send_guarded(
    plan: Plan, caller: Caller, seconds: float | None, chunk: AudioPart | None = None
) -> GuardedReply:
    """A repair asks once more. If that loops too, the first answer stays, with its flag.

    It then loses only the loops that cannot have been spoken in the time, so a chorus is kept.
    """
    if plan.first_reply is None:
        first = await send_complete(plan, caller, seconds, chunk)
    else:
        first = BufferedReply(b"", JSON, plan.first_reply, {})
    texts = list(map(answer_text, answers(first.parsed)))
    if not (flags := flags_for(plan.guard, texts)) or plan.guard != "repair":
        return GuardedReply(first, flags)
    tries = [first]
    with suppress(GatewayError):  # if the retry fails, the first answer can still be used
        retry = replace(plan, body=_for_retry(plan))
        tries.append(await send_complete(retry, caller, seconds, chunk))
    usage = sum_usage([reply.parsed.get("usage") for reply in tries])
    retried, flags = dict(enumerate(answers(tries[-1].parsed))), ()
    for index, answer in enumerate(answers(first.parsed)):
        if not has_loop(texts[index]):
            continue
        if index in retried and not has_loop(answer_text(retried[index])):
            answer.clear()
            answer.update(retried[index])
        else:
            remove_loops(answer, seconds)
            flags = (LOOP,)
    first.parsed |= {"usage": usage} if usage else {}
    resent_seconds = sum((seconds or 0) + again.resent_seconds for again in tries[1:])
    if texts == list(map(answer_text, answers(first.parsed))):
        return GuardedReply(first, flags, None, resent_seconds)
    first.changes += (*tries[-1].changes, "repaired:loop")
    return GuardedReply(first, flags, next(filter(has_loop, texts)), resent_seconds)


def _for_retry(plan: Plan) -> Json:
    """The same request would get the same loop, if it is greedy or seeded."""
    body = dict(plan.body)
    with suppress(TypeError, ValueError):
        if float(body.get("temperature") or 0) < RETRY_TEMPERATURE and plan.rules.allows(
            "temperature"
        ):
            body["temperature"] = RETRY_TEMPERATURE
    if (seed := plan.request.seed) is not None:
        body.update({name: seed ^ 1 for name in ("seed", "random_seed") if name in body})
    return body
