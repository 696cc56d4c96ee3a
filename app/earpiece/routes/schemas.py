"""Building blocks for the JSON schemas that describe the routes' bodies in OpenAPI."""

from earpiece.wire.body import Json


def object_of(*required: str, **properties: Json) -> Json:
    return {"type": "object", "required": list(required), "properties": properties}


def either(*schemas: Json) -> Json:
    return {"anyOf": list(schemas)}


def list_of(item: Json) -> Json:
    return {"type": "array", "items": item}


TEXT, INTEGER, BOOLEAN = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
AUDIO = object_of(data=TEXT, format=TEXT)
_PART = object_of(
    type={"enum": ["text", "input_audio", "audio_url", "audio", "file", "image_url"]},
    text=TEXT,
    input_audio=either(AUDIO, TEXT),
    audio_url=either(object_of(url=TEXT), TEXT),
)
_MESSAGE = object_of(
    role=TEXT,
    content=either(TEXT, list_of(_PART)),
    audio=object_of(path=TEXT),
    audios=list_of(object_of(path=TEXT)),
)
MESSAGES = list_of(_MESSAGE) | {"minItems": 1}
