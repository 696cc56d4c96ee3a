"""What the routes share: checking a request's fields, and sending events."""

import json
from collections.abc import AsyncGenerator
from typing import Annotated, Any, TypeVar

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from earpiece.errors import BadRequest, GatewayError, NotFound
from earpiece.local_model.whisper import Whisper

WHISPER = web.AppKey("whisper", Whisper)


class CommonFields(BaseModel):
    """The request fields that all routes take. Unknown fields are ignored."""

    model: str | None = None
    language: str | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 0
    seed: int | None = None
    stream: bool = False


FieldsT = TypeVar("FieldsT", bound=CommonFields)


def read_fields(kind: type[FieldsT], values: Any, whisper: Whisper) -> FieldsT:
    if not isinstance(values, dict):
        raise BadRequest("The body must be a JSON object.")
    try:
        fields = kind.model_validate({k: v for k, v in values.items() if v is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        param = str(fault["loc"][0])
        raise BadRequest(f"'{param}': {fault['msg']}.", param=param) from None
    if fields.model and fields.model not in (whisper.name, whisper.name.rpartition("/")[2]):
        message = f"The model '{fields.model[:200]}' does not exist. Ask for '{whisper.name}'."
        raise NotFound(message, param="model", code="model_not_found")
    fields.language = fields.language and whisper.language_code(fields.language)
    return fields


async def send_events(request: web.Request, events: AsyncGenerator[Any]) -> web.StreamResponse:
    reply = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await reply.prepare(request)
    try:
        async for event in events:
            await reply.write(_event(event))
    except GatewayError as error:
        await reply.write(_event(error.body()))
    else:
        await reply.write(b"data: [DONE]\n\n")
    return reply


def _event(data: Any) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()
