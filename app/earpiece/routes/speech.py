"""Text to speech."""

from earpiece.routes.base import TEXT, Body, Reply, Route
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.request import Request
from earpiece.wire.request.shapes import Slot, Sniff


class Script(Body):
    """A text to be spoken."""

    typed_fields = ("model", "stream")

    def find_audio(self, request: Request, sniff: Sniff) -> list[Slot]:
        return []  # a sample of a voice to imitate is not a clip to be heard


class Audio(Reply):
    """Speech, passed on as it arrives: as bytes, or as events if the request asks for those."""

    source = "speech"
    absent_advice = "Use a model of a provider that has it."

    def is_streamed(self, request: Request) -> bool:
        return True

    def is_empty(self, stats: ReplyStats) -> bool:
        return False  # a reply with no audio has already failed


SPEECH = Route(
    "speech",
    "/audio/speech",
    Script(
        "input",
        input=TEXT,
        voice=TEXT,
        instructions=TEXT,
        response_format=TEXT,
        stream_format={"enum": ["audio", "sse"]},
    ),
    Audio(),
    summary="Turn text into speech",
)
