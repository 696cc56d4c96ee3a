"""Gives FastAPI's routes the same error body as the proxied ones."""

from typing import TYPE_CHECKING, Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from earpiece.errors import BadRequest, GatewayError, NotFound, WrongMethod
from earpiece.wire.body import JSON, dumps

if TYPE_CHECKING:
    from fastapi import FastAPI

FAILED = "The gateway failed. Its log has the cause."


def handle_failures(app: "FastAPI") -> None:
    from fastapi.exceptions import RequestValidationError

    app.add_exception_handler(RequestValidationError, _respond_to_invalid)
    for kind in (GatewayError, HTTPException, Exception):
        app.add_exception_handler(kind, _respond)


def error_response(error: GatewayError) -> Response:
    return Response(dumps(error.body()), error.status, error.headers(), JSON)


def no_route(path: str) -> NotFound:
    return NotFound(f"There is no route {path[:300]}. Only the routes in /docs are forwarded.")


async def _respond_to_invalid(request: Request, fault: Any) -> Response:
    first = fault.errors()[0]
    name = next(part for part in reversed(first["loc"]) if isinstance(part, str))
    return error_response(BadRequest(f"'{name}': {first['msg']}.", param=name))


async def _respond(request: Request, fault: Exception) -> Response:
    return error_response(_as_error(fault, request.scope["path"]))


def _as_error(fault: Exception, path: str) -> GatewayError:
    if isinstance(fault, GatewayError):
        return fault
    if not isinstance(fault, HTTPException):
        return GatewayError(FAILED)
    if fault.status_code == 405:
        return WrongMethod((fault.headers or {}).get("Allow", ""))
    if fault.status_code == 404:
        return no_route(path)
    return BadRequest(fault.detail)
