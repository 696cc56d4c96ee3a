"""Describes the proxied routes for `/docs`. FastAPI cannot see them, since they are raw ASGI."""

from fastapi import FastAPI

from earpiece.routes import ROUTES, Route
from earpiece.routes.schemas import TEXT, object_of
from earpiece.wire.body import JSON, Json
from earpiece.wire.request.options import OPTION_SCHEMAS, header_name

_PREFIXES = (
    "Also served without `/v1`, under `/run/{run}` and `/run/{run}/repeat/{n}`, with options "
    "in `/with/{option=value}`, and under `/openai/deployments/{model}`. Fields that are not "
    "listed go to the upstream, or are reported."
)
_ERROR = {JSON: {"schema": object_of("error", error=object_of("message"))}}
_RESPONSES = {
    "200": {"description": "The answer, with `x-earpiece-*` headers that say what was changed."},
    "default": {"description": "An OpenAI error.", "content": _ERROR},
}


def describe_proxied_routes(app: FastAPI) -> None:
    own = app.openapi

    def openapi() -> Json:
        document = own()
        proxied = {r.public_path: {r.method.lower(): _operation(r)} for r in ROUTES.values()}
        document["paths"] = proxied | document["paths"]
        key = {"type": "http", "scheme": "bearer"}
        document.setdefault("components", {})["securitySchemes"] = {"key": key}
        document["security"] = [{"key": []}, {}]
        document["servers"] = [{"url": "."}]  # so that /docs works behind a path prefix
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _operation(route: Route) -> Json:
    operation = {"tags": ["Proxied"], "summary": route.summary, "responses": _RESPONSES}
    if route.schema is None:
        return operation
    fields = {"model": TEXT, **route.schema["properties"], "earpiece": object_of(**OPTION_SCHEMAS)}
    content_types = ["multipart/form-data", JSON] if route.is_form else [JSON]
    content = {name: {"schema": route.schema | {"properties": fields}} for name in content_types}
    return operation | {
        "description": _PREFIXES,
        "parameters": [
            {"name": header_name(name), "in": "header", "schema": option}
            for name, option in OPTION_SCHEMAS.items()
            if name != "reference"
        ],
        "requestBody": {"required": True, "content": content},
    }
