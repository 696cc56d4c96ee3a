"""The routes for browsers: the page at /ui, with its files.

Every link and redirect here is relative, so they work behind a proxy that adds a path prefix.
"""

from functools import cache
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from earpiece.errors import NotFound

router = APIRouter(tags=["Reports"])

_FOLDER = Path(__file__).with_name("page")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".woff2": "font/woff2",
}
_HEADERS = {
    # The page may load its own files and call its own gateway, and nothing else.
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "font-src 'self'; connect-src 'self'; media-src 'self' blob:; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


@router.get("/ui", summary="The page that shows runs and samples", response_class=HTMLResponse)
async def page() -> Response:
    """Holds no data and needs no key. It asks for one when the other routes do."""
    return await page_file("index.html")


@router.get("/", include_in_schema=False)
async def root() -> Response:
    return RedirectResponse("ui")


@router.get("/ui/", include_in_schema=False)
async def page_with_slash() -> Response:
    return RedirectResponse("../ui")


@router.get("/ui/{name:path}", include_in_schema=False)
async def page_file(name: str) -> Response:
    if name not in _files():
        raise NotFound("The page has no such file. It is at /ui.")
    return Response(_files()[name], headers=_HEADERS, media_type=_MEDIA_TYPES[Path(name).suffix])


@cache
def _files() -> dict[str, bytes]:
    paths = (path for path in _FOLDER.rglob("*") if path.suffix in _MEDIA_TYPES)
    return {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in paths}
