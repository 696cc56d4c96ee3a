"""The option `guard`: which requests are watched for loops, and the flag that a loop raises."""

from collections.abc import Iterable

from earpiece.proxy.audio.limits import is_measured
from earpiece.proxy.routing import Target
from earpiece.records import Intent
from earpiece.routes import Route
from earpiece.settings import Guard
from earpiece.wire.body import Json
from earpiece.wire.reply.answers import answer_text, answers
from earpiece.wire.reply.loops import has_loop
from earpiece.wire.request import Request
from earpiece.wire.request.options import Options

LOOP = "loop"

_MOST_CHARACTERS = 1_000_000  # searched at the end of a reply; a day of speech has about as many


def guard_for(
    request: Request,
    route: Route,
    target: Target,
    options: Options,
    intent: Intent | None,
    *,
    is_cut: bool,
) -> Guard:
    """Returns `off` for an answer that may rightly repeat itself, such as one to a question."""
    if not request.slots:
        return "off"
    # Wherever a model is measured, a loop is its own answer.
    usual: Guard = "flag" if is_measured(options) else route.reply.guard
    guard = options.guard or target.settings.guard or usual
    is_asked = options.guard is not None and options.task_type is None
    only_transcribes = target.settings.audio_via == "transcriptions"
    if intent == "answer" and not (is_cut or is_asked or only_transcribes):
        return "off"
    # A repaired reply is built like a joined one, which tool calls or JSON would not survive.
    return "flag" if guard == "repair" and route.reply.unjoinable(request.body) else guard


def flags_of_reply(guard: Guard, reply: Json) -> tuple[str, ...]:
    return () if guard == "off" else flags_for(guard, map(answer_text, answers(reply)))


def flags_for(guard: Guard, texts: Iterable[str]) -> tuple[str, ...]:
    is_flagged = guard != "off" and any(has_loop(text[-_MOST_CHARACTERS:]) for text in texts)
    return (LOOP,) if is_flagged else ()
