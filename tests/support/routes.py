"""The app's own tables of routes, and a request for each, for the tests that cover them all."""

import re
from unittest import mock

from fastapi.routing import iter_route_contexts

from earpiece import server
from earpiece.settings import Settings
from tests.support.chat import user, with_audio


def own_routes():
    """The method and path of each route that is not proxied."""
    with (
        mock.patch.object(server, "configure_logging"),
        mock.patch.object(server, "Dispatcher") as dispatcher,
    ):
        server.create_app(Settings())
    routes = iter_route_contexts(dispatcher.call_args.args[-1].routes)
    found = {(method, route.path) for route in routes for method in route.methods - {"HEAD"}}
    return sorted((method, re.sub(r":\w+}", "}", path)) for method, path in found)


def takes_audio(route):
    return route.is_form or (route.schema and "messages" in route.schema["properties"])


def can_stream(route):
    return route.schema and not route.dry_run_of and "stream" in route.schema["properties"]


def request_for(route, text="Hello", clip=None, format="wav", **fields):
    """httpx's arguments for a proxied route. The text and the clip go wherever it takes them."""
    request = {"method": route.method, "url": route.public_path}
    if route.schema is None:
        return request
    fields = {"model": "m", **fields}
    if route.is_form:
        return request | {"data": fields, "files": {"file": (f"clip.{format}", clip)}}
    messages = user(with_audio(clip, format) if clip else text)
    body = {
        "chat": {"messages": messages},
        "explain": {"messages": messages},
        "tokenize": {"messages": messages},
        "responses": {"input": messages},
        "completions": {"prompt": text},
        "embeddings": {"input": text},
        "speech": {"input": text, "voice": "alloy"},
        "detokenize": {"tokens": [1000] * (len(text) // 5)},
    }[route.name]
    return request | {"json": body | fields}
