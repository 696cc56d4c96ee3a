"""Text to speech."""

from earpiece.routes.base import TEXT, Route, object_of
from earpiece.wire.body import Json
from earpiece.wire.request import Request
from earpiece.wire.request.shapes import Slot, Sniff


class SpeechRoute(Route):
    """A route that answers with audio: as bytes, or as events if the request asks for those."""

    replies_with_audio = True
    absent_advice = "Use a model of a provider that has it."
    typed_fields = ("model", "stream")

    def find_audio(self, request: Request, sniff: Sniff) -> list[Slot]:
        return []  # a sample of a voice to imitate is not a clip to be heard

    def expected_choices(self, body: Json) -> int | None:
        return None


SPEECH = SpeechRoute(
    "speech",
    "/audio/speech",
    "Turn text into speech",
    object_of(
        "input",
        input=TEXT,
        voice=TEXT,
        instructions=TEXT,
        response_format=TEXT,
        stream_format={"enum": ["audio", "sse"]},
    ),
)
