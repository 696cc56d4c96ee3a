"""Describes the proxied routes for `/docs`. FastAPI cannot see them, since they are raw ASGI."""

from fastapi import FastAPI

from earpiece.proxy.plan import PATHS
from earpiece.wire.body import Json
from earpiece.wire.request import UPLOAD_ROUTES
from earpiece.wire.request.options import header_name, option_schemas

_TEXT, _OBJECT = {"type": "string"}, {"type": "object"}
_PREFIXES = (
    "Also served without `/v1`, under `/run/{run}` and `/run/{run}/repeat/{n}`, and under "
    "`/openai/deployments/{model}`. Fields that are not listed go to the upstream, or are reported."
)


def _object(*required: str, **properties: Json) -> Json:
    return {"type": "object", "required": list(required), "properties": properties}


def _either(*schemas: Json) -> Json:
    return {"anyOf": list(schemas)}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


_AUDIO = _object(data=_TEXT, format=_TEXT)
_PART = _object(
    type={"enum": ["text", "input_audio", "audio_url", "audio", "file", "image_url"]},
    text=_TEXT,
    input_audio=_either(_AUDIO, _TEXT),
    audio_url=_either(_object(url=_TEXT), _TEXT),
)
_MESSAGE = _object(
    role=_TEXT,
    content=_either(_TEXT, _list(_PART)),
    audio=_object(path=_TEXT),
    audios=_list(_object(path=_TEXT)),
)
_MESSAGES = _list(_MESSAGE) | {"minItems": 1}
_STREAM: Json = {"stream": {"type": "boolean"}}
_UPLOAD = _object(
    file={"type": "string", "format": "binary"},
    input_audio=_AUDIO,
    language=_TEXT,
    response_format={"enum": ["json", "text", "verbose_json", "srt", "vtt"]},
    **_STREAM,
)
_CHAT = _object("messages", messages=_MESSAGES, metadata=_OBJECT, n={"type": "integer"}, **_STREAM)
_ROUTES = {
    "chat": ("Create a chat completion", _CHAT),
    "completions": ("Complete a prompt", _object("prompt", prompt=_TEXT, **_STREAM)),
    "responses": ("Create a response", _object(input=_either(_TEXT, _MESSAGES), **_STREAM)),
    "embeddings": ("Embed texts", _object("input", input=_either(_TEXT, _list(_TEXT)))),
    "transcriptions": ("Transcribe audio of any length", _UPLOAD),
    "translations": ("Translate audio of any length", _UPLOAD),
    "tokenize": ("Count a prompt's tokens", _object(prompt=_TEXT, messages=_MESSAGES)),
    "detokenize": ("Turn tokens into text", _object("tokens", tokens=_list({"type": "integer"}))),
}
_RESPONSES = {
    "200": {"description": "The answer, with `x-earpiece-*` headers that say what was changed."},
    "default": {
        "description": "An OpenAI error.",
        "content": {"application/json": {"schema": _object("error", error=_object("message"))}},
    },
}


def describe_proxied_routes(app: FastAPI) -> None:
    own = app.openapi

    def openapi() -> Json:
        document = own()
        document["paths"] = _paths() | document["paths"]
        key = {"type": "http", "scheme": "bearer"}
        document.setdefault("components", {})["securitySchemes"] = {"key": key}
        document["security"] = [{"key": []}, {}]
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _paths() -> Json:
    paths: Json = {}
    for route, (summary, schema) in _ROUTES.items():
        types = ["multipart/form-data"] * (route in UPLOAD_ROUTES) + ["application/json"]
        path = PATHS[route] if "tokenize" in route else f"/v1{PATHS[route]}"
        paths[path] = {"post": _operation(summary, schema, types)}
    explain = _operation("Show what a chat request would become", _CHAT, ["application/json"])
    models = {"tags": ["Proxied"], "summary": "List the models", "responses": _RESPONSES}
    return paths | {"/explain": {"post": explain}, "/v1/models": {"get": models}}


def _operation(summary: str, schema: Json, content_types: list[str]) -> Json:
    options = option_schemas()
    fields = {"model": _TEXT, **schema["properties"], "earpiece": _object(**options)}
    content = {name: {"schema": schema | {"properties": fields}} for name in content_types}
    return {
        "tags": ["Proxied"],
        "summary": summary,
        "description": _PREFIXES,
        "parameters": [
            {"name": header_name(name), "in": "header", "schema": option}
            for name, option in options.items()
            if name != "reference"
        ],
        "requestBody": {"required": True, "content": content},
        "responses": _RESPONSES,
    }
