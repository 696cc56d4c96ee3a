"""The table of translations, which serve a request on another route than the client used."""

from collections.abc import Callable
from typing import NamedTuple

from earpiece.providers.model import Rules
from earpiece.proxy.routing import Target
from earpiece.proxy.translations import responses, uploads
from earpiece.routes.base import Reply, Route
from earpiece.routes.chat import CHAT, Chat
from earpiece.routes.responses import Response
from earpiece.routes.transcription import TRANSCRIPTIONS, Transcript
from earpiece.wire.body import Json
from earpiece.wire.request import Request


class Translation(NamedTuple):
    """Rewrites a request for the route `to`. The answer comes back in one of two ways."""

    of: type[Reply]  # it serves every route with such a reply
    to: Route
    applies: Callable[[Route, Request, Target], bool]
    # Takes the request's fields so far and `strict`. Returns the new fields, and the changes.
    request: Callable[[Route, Request, Json, Rules, bool], tuple[Json, list[str]]]
    # Either each complete reply is rewritten, before it is joined.
    reply: Callable[[Json], Json] | None = None
    # Or this request is served in the client's place, and `Reply.from_built` rewrites its answer.
    stand_in: Callable[[Request, Json], Request] | None = None


_TABLE = (
    Translation(
        Response, CHAT, responses.needs_chat, responses.to_chat, stand_in=responses.stand_in
    ),
    Translation(
        Chat,
        TRANSCRIPTIONS,
        lambda route, request, target: target.settings.audio_via == "transcriptions",
        uploads.chat_to_upload,
        uploads.transcript_to_chat,
    ),
    Translation(
        Transcript,
        CHAT,
        lambda route, request, target: target.settings.uploads_via == "chat",
        uploads.upload_to_chat,
        uploads.chat_to_transcript,
    ),
)


def translation_for(route: Route, request: Request, target: Target) -> Translation | None:
    for translation in _TABLE:
        if isinstance(route.reply, translation.of) and translation.applies(route, request, target):
            return translation
    return None
