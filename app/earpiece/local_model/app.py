"""The local model's routes, and its errors in OpenAI's shape."""

from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from earpiece.errors import BadRequest, GatewayError, HungUp
from earpiece.local_model.chat import chat
from earpiece.local_model.common import WHISPER
from earpiece.local_model.transcriptions import transcribe
from earpiece.local_model.whisper import WINDOW_SECONDS, Whisper
from earpiece.wire.origins import check_origin

MAX_BODY_BYTES = 512 << 20


def make_app(whisper: Whisper) -> web.Application:
    app = web.Application(middlewares=[_errors], client_max_size=MAX_BODY_BYTES)
    app[WHISPER] = whisper
    app.router.add_get("/health", _health)
    app.router.add_get("/v1/models", _models)
    app.router.add_post("/v1/chat/completions", chat)
    app.router.add_post("/v1/audio/transcriptions", partial(transcribe, task="transcribe"))
    app.router.add_post("/v1/audio/translations", partial(transcribe, task="translate"))
    return app


async def _health(request: web.Request) -> web.Response:
    whisper = request.app[WHISPER]
    return web.json_response({"jobs": whisper.jobs, "clips_heard": whisper.clips_heard})


async def _models(request: web.Request) -> web.Response:
    model = {"id": request.app[WHISPER].name, "object": "model", "created": 0}
    details = {"owned_by": "earpiece", "audio_window_seconds": WINDOW_SECONDS}
    return web.json_response({"object": "list", "data": [model | details]})


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        check_origin(request.headers, (), has_keys=False)
        return await handler(request)
    except GatewayError as error:
        return web.json_response(error.body(), status=error.status)
    except web.HTTPClientError as error:
        refusal = BadRequest(f"{error.reason}: {request.method} {request.path}")
        return web.json_response(refusal.body(), status=error.status)
    except ConnectionError:
        return web.Response(status=HungUp.status)
