"""The routes whose replies are always passed on as they come."""

from contextlib import suppress
from typing import Any, TypedDict

import msgspec

from earpiece.routes.base import (
    INTEGER,
    MESSAGES,
    TEXT,
    Body,
    NoBody,
    Reply,
    Route,
    either,
    list_of,
)
from earpiece.wire.body import Json, loads


class _WithoutVectors(TypedDict, total=False):
    error: Any
    usage: Any


class Embeddings(Reply):
    """A reply that can hold millions of numbers, none of which the gateway needs to read."""

    generates = False

    def parse(self, raw: bytes, content_type: str, sent: Json) -> Any:
        with suppress(ValueError):
            return msgspec.json.decode(raw, type=_WithoutVectors)
        return loads(raw)


EMBEDDINGS = Route(
    "embeddings",
    "/embeddings",
    Body("input", input=either(TEXT, list_of(TEXT))),
    Embeddings(),
    summary="Embed texts",
)
TOKENIZE = Route(
    "tokenize",
    "/tokenize",
    Body(prompt=TEXT, messages=MESSAGES),
    Reply(),
    summary="Count a prompt's tokens",
    under_v1=False,
    is_recorded=False,
)
DETOKENIZE = Route(
    "detokenize",
    "/detokenize",
    Body("tokens", tokens=list_of(INTEGER)),
    Reply(),
    summary="Turn tokens into text",
    under_v1=False,
    is_recorded=False,
)
TOKENIZER_INFO = Route(
    "tokenizer_info",
    "/tokenizer_info",
    NoBody(),
    Reply(),
    summary="Describe the tokenizer",
    under_v1=False,
    is_recorded=False,
)
MODELS = Route(
    "models",
    "/models",
    NoBody(),
    Reply(),
    summary="List the models",
    is_recorded=False,
    asks_every_upstream=True,
)
