"""The option `guard`: which requests are watched for loops, and the flag that a loop raises."""

import re
from collections.abc import Iterable

from earpiece.proxy.routing import Target
from earpiece.routes import Route
from earpiece.settings import Guard
from earpiece.wire.body import Json, dicts
from earpiece.wire.messages import text_of
from earpiece.wire.reply.answers import answer_text, answers
from earpiece.wire.reply.loops import has_loop
from earpiece.wire.request import Request
from earpiece.wire.request.options import Options
from earpiece.wire.request.task_types import task_kind

LOOP = "loop"

# Most harnesses send no task type, so their prompt is the only sign of a transcription.
_ASKS_FOR_TRANSCRIPT = re.compile(
    r"tran?s[ck]ri|translat|write (down|out)|recogni[sz]e the speech|\basr\b|转录|转写|文字起こし"
)
_PROMPT_CHARACTERS = 2000  # of each message
_MOST_CHARACTERS = 1_000_000  # searched at the end of a reply; a day of speech has about as many


def guard_for(
    request: Request, route: Route, target: Target, options: Options, *, is_cut: bool
) -> Guard:
    """Returns `off` for an answer that may rightly repeat itself, such as one to a question."""
    guard = options.guard or target.settings.guard or "flag"
    if not request.slots or guard == "off":
        return "off"
    only_transcribes = route.is_form or target.settings.audio_via == "transcriptions"
    if not (is_cut or only_transcribes or _asks_for_transcript(request, options)):
        return "off"
    # A repaired reply is built like a joined one, which tool calls or JSON would not survive.
    return "flag" if guard == "repair" and route.unjoinable(request.body) else guard


def _asks_for_transcript(request: Request, options: Options) -> bool:
    if kind := task_kind(options.task_type):
        return kind != "question"
    if options.guard or options.reference is not None:
        return True
    messages = dicts(request.body.get(request.messages_key))
    texts = [request.body.get("instructions"), *(message.get("content") for message in messages)]
    prompt = " ".join(text_of(text)[:_PROMPT_CHARACTERS] for text in texts).lower()
    return not prompt.strip() or bool(_ASKS_FOR_TRANSCRIPT.search(prompt))


def flags_of_reply(guard: Guard, reply: Json) -> tuple[str, ...]:
    return () if guard == "off" else flags_for(guard, map(answer_text, answers(reply)))


def flags_for(guard: Guard, texts: Iterable[str]) -> tuple[str, ...]:
    is_flagged = guard != "off" and any(has_loop(text[-_MOST_CHARACTERS:]) for text in texts)
    return (LOOP,) if is_flagged else ()
