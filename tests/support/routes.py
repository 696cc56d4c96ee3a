"""The app's own tables of routes, and a request for each, for the tests that cover them all."""

import re

from fastapi.routing import iter_route_contexts

from earpiece import server
from earpiece.settings import Settings
from tests.support.chat import user, with_audio


def own_routes():
    """The method and path of each route that is not proxied."""
    routes = iter_route_contexts(server.Gateway(Settings()).own.api.routes)
    found = {(method, route.path) for route in routes for method in route.methods - {"HEAD"}}
    return sorted((method, re.sub(r":\w+}", "}", path)) for method, path in found)


def is_upload(route):
    return "multipart/form-data" in route.body.content_types


def takes_audio(route):
    return is_upload(route) or "messages" in route.body.schema["properties"]


def can_stream(route):
    return not route.dry_run_of and "stream" in route.body.schema["properties"]


def request_for(route, text="Hello", clip=None, format="wav", **fields):
    """httpx's arguments for a proxied route. The text and the clip go wherever it takes them."""
    request = {"method": route.method, "url": route.public_path}
    if route.method == "GET":
        return request
    fields = {"model": "m", **fields}
    if is_upload(route):
        return request | {"data": fields, "files": {"file": (f"clip.{format}", clip)}}
    messages = user(with_audio(clip, format) if clip else text)
    body = {
        "chat": {"messages": messages},
        "explain": {"messages": messages},
        "live_clip": {"messages": messages, "heard": {"text": "Hi there."}},
        "tokenize": {"messages": messages},
        "responses": {"input": messages},
        "completions": {"prompt": text},
        "embeddings": {"input": text},
        "speech": {"input": text, "voice": "alloy"},
        "detokenize": {"tokens": [1000] * (len(text) // 5)},
    }[route.name]
    return request | {"json": body | fields}
