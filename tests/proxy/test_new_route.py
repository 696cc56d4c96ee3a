"""A route is added by one file in `routes/`, and by rules in the providers' data."""

import shutil
from pathlib import Path

import pytest

import earpiece
from tests.support.audio import seconds, speechlike
from tests.support.chat import changes
from tests.support.upstream import completion

MODULE = """
from earpiece.routes.base import TEXT, Body, Reply, Route
from earpiece.routes.transcription import Form, Transcript

RERANK = Route("rerank", "/rerank", Body("query", query=TEXT), Reply())
LYRICS = Route("lyrics", "/audio/lyrics", Form(), Transcript(), intent="transcript")
"""
RULES = {
    "rerank": {"fields": ["model", "query"]},
    "lyrics": {"fields": ["model", "response_format"], "audio": {"chunk_seconds": 30}},
}


async def answer(call):
    if call.file:
        return {"text": f"{seconds(call.file[2]):.0f} s."}
    return completion("Sung.") if "messages" in call.json else {"results": [call.json]}


@pytest.fixture(scope="module")
def extended(servers):
    """A gateway that runs on a copy of the package, with one file more."""
    package = shutil.copytree(Path(earpiece.__file__).parent, servers.folder / "app" / "earpiece")
    (package / "routes" / "added.py").write_text(MODULE)
    return servers.gateway(
        env={"PYTHONPATH": str(package.parent)},
        upstream=servers.upstream(answer).url,
        provider="vllm",
        providers={"vllm": {"routes": RULES}},
        models={"chatty": {"uploads_via": "chat"}},
    )


def test_a_json_route_is_adapted_recorded_and_described(extended):
    reply = extended.http.post("/run/r/v1/rerank", json={"model": "m", "query": "q", "seed": 1})
    assert reply.json() == {"results": [{"model": "m", "query": "q"}]}
    assert changes(reply) == ["dropped:seed"]
    assert [record["route"] for record in extended.records("r")] == ["rerank"]
    described = extended.http.get("/openapi.json").json()["paths"]["/v1/rerank"]["post"]
    assert described["requestBody"]["content"]["application/json"]["schema"]["required"] == [
        "query"
    ]


@pytest.mark.parametrize(("model", "text"), [("m", "30 s. 10 s."), ("chatty", "Sung. Sung.")])
def test_an_upload_route_is_cut_joined_and_translated(extended, model, text):
    reply = extended.http.post(
        "/with/cut=fixed/v1/audio/lyrics",
        data={"model": model, "response_format": "text"},
        files={"file": speechlike(40)},
    )
    assert reply.text == f"{text}\n"
