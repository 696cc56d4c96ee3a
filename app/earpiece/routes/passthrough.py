"""The routes whose replies are always passed on as they come."""

from contextlib import suppress
from typing import Any, TypedDict

import msgspec

from earpiece.routes.base import BOOLEAN, INTEGER, MESSAGES, TEXT, Route, either, list_of, object_of
from earpiece.wire.body import Json, loads


class _WithoutVectors(TypedDict, total=False):
    error: Any
    usage: Any


class EmbeddingsRoute(Route):
    """A route whose reply can hold millions of numbers, none of which the gateway needs to read."""

    def parse_reply(self, raw: bytes, content_type: str, sent: Json) -> Any:
        with suppress(ValueError):
            return msgspec.json.decode(raw, type=_WithoutVectors)
        return loads(raw)


COMPLETIONS = Route(
    "completions",
    "/completions",
    "Complete a prompt",
    object_of("prompt", prompt=TEXT, stream=BOOLEAN),
    answer_key="choices",
    has_stream_options=True,
)
EMBEDDINGS = EmbeddingsRoute(
    "embeddings",
    "/embeddings",
    "Embed texts",
    object_of("input", input=either(TEXT, list_of(TEXT))),
    generates=False,
)
TOKENIZE = Route(
    "tokenize",
    "/tokenize",
    "Count a prompt's tokens",
    object_of(prompt=TEXT, messages=MESSAGES),
    under_v1=False,
    is_recorded=False,
)
DETOKENIZE = Route(
    "detokenize",
    "/detokenize",
    "Turn tokens into text",
    object_of("tokens", tokens=list_of(INTEGER)),
    under_v1=False,
    is_recorded=False,
)
TOKENIZER_INFO = Route(
    "tokenizer_info",
    "/tokenizer_info",
    "Describe the tokenizer",
    None,
    under_v1=False,
    is_recorded=False,
)
MODELS = Route(
    "models", "/models", "List the models", None, is_recorded=False, asks_every_upstream=True
)
