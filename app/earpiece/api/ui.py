"""GET /ui: one page, with its style and script inside it."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

router = APIRouter(tags=["Reports"])

_SCRIPTS = ("dom.js", "charts.js", "views.js", "app.js")


@router.get("/ui", summary="The page that plots runs", response_class=HTMLResponse)
async def ui() -> HTMLResponse:
    """Holds no data and needs no key. It asks for one when the other routes do."""
    page, policy = _build()
    headers = {
        "content-security-policy": policy,
        "x-content-type-options": "nosniff",
        "cache-control": "no-cache",
    }
    return HTMLResponse(page, headers=headers)


@cache
def _build() -> tuple[str, str]:
    """The page, and a policy that lets nothing run or load but its own script and style."""
    style, script = _read("style.css"), "\n".join(map(_read, _SCRIPTS))
    page = _read("index.html").replace("/* style */", style).replace("/* script */", script)
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
    return page, policy


def _read(name: str) -> str:
    return (files("earpiece.api") / "page" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
