"""The OpenAPI document, and the page at `/docs` that shows it. That page has no script."""

import re
from html import escape

from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from earpiece.routes import ROUTES, Route
from earpiece.routes.base import TEXT, object_of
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
_POLICY = {"content-security-policy": "default-src 'none'; style-src 'unsafe-inline'"}
_TOP = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Earpiece's routes</title>
<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<style>body { font: 1rem/1.5 system-ui; max-width: 56rem; margin: auto; padding: 1rem }
summary { cursor: pointer; padding: .25rem 0 } details > :not(summary) { margin-left: 1rem }
td, th { text-align: left; vertical-align: top; padding-right: 1rem }</style>
<h1>Earpiece's routes</h1>
<p>Any OpenAPI tool can open <a href="openapi.json">openapi.json</a>, which has every schema.</p>"""


def describe_routes(app: FastAPI) -> None:
    """Adds the proxied routes, which FastAPI cannot see since they are raw ASGI, and the page."""
    own = app.openapi

    def openapi() -> Json:
        document = own()
        proxied = {r.public_path: {r.method.lower(): _operation(r)} for r in ROUTES.values()}
        document["paths"] = proxied | document["paths"]
        key = {"type": "http", "scheme": "bearer"}
        document.setdefault("components", {})["securitySchemes"] = {"key": key}
        document["security"] = [{"key": []}, {}]
        document["servers"] = [{"url": "."}]  # so that it holds behind a path prefix
        return document

    app.openapi = openapi  # type: ignore[method-assign]

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return HTMLResponse(_page(openapi()), headers=_POLICY)


def _operation(route: Route) -> Json:
    operation = {"tags": ["Proxied"], "summary": route.summary, "responses": _RESPONSES}
    if not (content := route.body.describe(model=TEXT, earpiece=object_of(**OPTION_SCHEMAS))):
        return operation
    return operation | {
        "description": _PREFIXES,
        "parameters": [
            {"name": header_name(name), "in": "header", "schema": option}
            for name, option in OPTION_SCHEMAS.items()
            if name != "reference"
        ],
        "requestBody": {"required": True, "content": content},
    }


def _page(document: Json) -> str:
    sections: dict[str, str] = {}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            tag = operation.get("tags", ["Other"])[0]
            sections[tag] = sections.get(tag, "") + _details(f"{method.upper()} {path}", operation)
    return _TOP + "".join(f"<h2>{escape(tag)}</h2>{shown}" for tag, shown in sections.items())


def _details(route: str, operation: Json) -> str:
    inputs = [(one["name"], one["in"], one["schema"]) for one in operation.get("parameters", [])]
    for body in list(operation.get("requestBody", {}).get("content", {}).values())[:1]:
        inputs += [
            (name, "body", one) for name, one in body["schema"].get("properties", {}).items()
        ]
    rows = "".join(
        f"<tr><td><code>{escape(name)}</code><td>{place}<td>{_text(_meaning(schema))}"
        for name, place, schema in inputs
    )
    table = f"<table><tr><th>Name<th>In<th>Value{rows}</table>" if rows else ""
    return (
        f"<details><summary><code>{escape(route)}</code> {_text(operation['summary'])}</summary>"
        f"<p>{_text(operation.get('description', ''))}</p>{table}</details>"
    )


def _meaning(schema: Json) -> str:
    kinds = " or ".join(str(one.get("type", "any")) for one in schema.get("anyOf", [schema]))
    return str(schema.get("description") or kinds)


def _text(markdown: str) -> str:
    return re.sub("`(.+?)`", r"<code>\1</code>", escape(markdown))
