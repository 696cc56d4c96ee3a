"""A gateway whose upstream says what each request tells it to, and a small run made through it."""

import json
from contextlib import contextmanager

from aiohttp import web

from tests.support.audio import speechlike
from tests.support.chat import audio_part
from tests.support.gateway import Gateway
from tests.support.upstream import Upstream, completion

# Each task's seconds of audio, subset and reference, and what the model "rough" makes of it.
TASKS = {
    "fox": (1, "animals", "the red fox ran home", "the red fox ran home"),
    "jay": (3, "animals", "a blue jay sang", "a blue day sang loudly"),
    "sea": (6, "places", "the town lies by the sea", "town lies by the sea"),
    "hill": (6.5, "places", "she climbed the hill", "he timed a bill"),
}


def scripted(call):
    """Reads its orders from the request's field `user`, which the gateway passes on."""
    orders = json.loads(call.json.get("user", "{}"))
    if (status := orders.get("status")) and call.json["model"] != "spare":
        error = {"message": f"Scripted {status}.", "code": orders["code"]}
        return web.json_response({"error": error}, status=status)
    return completion(orders.get("say", "Hi there."), orders.get("finish", "stop"))


def send(
    gateway, run, model="m", task="t", orders=None, *, audio=None, prompt="Transcribe.", **options
):
    """Returns the request's id. `options` are the gateway's request options."""
    content = [*([audio] if audio else []), {"type": "text", "text": prompt}]
    options = {"run": run, "task": task, **options}
    reply = gateway.chat(content, model=model, user=json.dumps(orders or {}), earpiece=options)
    return reply.headers["x-earpiece-request-id"]


def post_scores(gateway, run, rows):
    """Each row is (model, task, repeat, scores)."""
    rows = [dict(zip(("model", "task", "repeat", "scores"), row, strict=True)) for row in rows]
    gateway.http.post("/scores", params={"run": run}, json=rows).raise_for_status()


def transcription_run(gateway, run, **options):
    """Two models, four tasks and two repeats; then six failures, of three causes."""
    for task, (seconds, subset, reference, misheard) in TASKS.items():
        labels = {"subset": subset, "reference": reference, **options}
        audio = audio_part(speechlike(seconds))
        for model, text in {"exact": reference, "rough": misheard}.items():
            for repeat in range(2):
                send(gateway, run, model, task, {"say": text}, audio=audio, repeat=repeat, **labels)
    causes = [(400, "too_long")] * 3 + [(429, "slow_down")] * 2 + [(500, "crashed")]
    for number, (status, code) in enumerate(causes):
        orders = {"status": status, "code": code}
        send(gateway, run, "rough", f"lost-{number}", orders, repeat=0, **options)


@contextmanager
def running_gateway(folder, **settings):
    upstream = Upstream(scripted).start()
    backend = {"base_url": upstream.url, "provider": "vllm", "retries": 0}
    upstreams = {"local": backend, "hosted": {**backend, "provider": "openai", "api_key": "none"}}
    models = {"flaky": {"fallbacks": ["spare"]}}  # "spare" never fails
    settings = {"upstreams": upstreams, "default_upstream": "local", "models": models, **settings}
    try:
        with Gateway(folder, **settings) as gateway:
            yield gateway
    finally:
        upstream.stop()
