"""Serves a request on another route of the upstream than the one that the client used."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from earpiece.providers.model import Rules
from earpiece.proxy.translations import chat_via_transcriptions, uploads_via_chat
from earpiece.routes import Route
from earpiece.routes.chat import CHAT
from earpiece.routes.transcription import TRANSCRIPTIONS, TRANSLATIONS
from earpiece.settings import ModelSettings
from earpiece.wire.body import Json
from earpiece.wire.request import Request


class Translation(NamedTuple):
    """Rewrites a request for the route `to`, and each reply from there for the client."""

    to: Route
    applies: Callable[[ModelSettings], bool]
    request: Callable[[Request, Json, Rules, bool], tuple[Json, list[str]]]  # with its changes
    reply: Callable[[Json], Json]


_BY_CLIENT_ROUTE: dict[Route, Translation] = {
    CHAT: Translation(
        TRANSCRIPTIONS,
        lambda model: model.audio_via == "transcriptions",
        chat_via_transcriptions.request,
        chat_via_transcriptions.reply,
    ),
    **{
        route: Translation(
            CHAT,
            lambda model: model.uploads_via == "chat",
            partial(uploads_via_chat.request, route),
            uploads_via_chat.reply,
        )
        for route in (TRANSCRIPTIONS, TRANSLATIONS)
    },
}


def translation_for(route: Route, model: ModelSettings) -> Translation | None:
    translation = _BY_CLIENT_ROUTE.get(route)
    return translation if translation and translation.applies(model) else None
