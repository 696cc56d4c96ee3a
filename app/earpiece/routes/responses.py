"""The Responses API."""

from earpiece.errors import GatewayError
from earpiece.routes.base import Route
from earpiece.routes.schemas import BOOLEAN, MESSAGES, TEXT, either, object_of
from earpiece.wire.body import parse_body
from earpiece.wire.reply.sse import write_event
from earpiece.wire.request import Request


class ResponsesRoute(Route):
    """A route that keeps its messages in `input`, and names each event of its stream."""

    def parse(self, raw: bytes | bytearray, content_type: str, max_depth: int) -> Request:
        return Request(parse_body(raw, max_depth), messages_key="input")

    def error_event(self, error: GatewayError) -> bytes:
        body = error.body()  # its clients look for the error's fields at the top level
        return write_event({**body["error"], "type": "error", **body}, b"error")


RESPONSES = ResponsesRoute(
    "responses",
    "/responses",
    "Create a response",
    object_of(input=either(TEXT, MESSAGES), stream=BOOLEAN),
)
