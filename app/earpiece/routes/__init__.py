"""The table of proxied routes. It feeds the URL paths, OpenAPI and the providers' schema."""

from earpiece.routes import chat, passthrough, responses, speech, transcription
from earpiece.routes.base import Route

__all__ = ["PROVIDER_ROUTES", "ROUTES", "Route"]

_TABLE = (
    chat.CHAT,
    passthrough.COMPLETIONS,
    responses.RESPONSES,
    passthrough.EMBEDDINGS,
    transcription.TRANSCRIPTIONS,
    transcription.TRANSLATIONS,
    speech.SPEECH,
    passthrough.TOKENIZE,
    passthrough.DETOKENIZE,
    passthrough.TOKENIZER_INFO,
    passthrough.MODELS,
    chat.EXPLAIN,
)

ROUTES = {route.name: route for route in _TABLE}
# The routes that a provider's entry has rules for. The gateway answers the others itself.
PROVIDER_ROUTES = [r.name for r in _TABLE if not (r.dry_run_of or r.asks_every_upstream)]
