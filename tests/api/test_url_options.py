"""Options in the URL, for harnesses that can set nothing but a base URL."""

import pytest

from tests.support.audio import speechlike
from tests.support.chat import user, with_audio


def post(gateway, prefix, content="Hello", **fields):
    body = {"model": "m", "messages": user(content), **fields}
    return gateway.http.post(f"{prefix}/chat/completions", json=body)


@pytest.mark.parametrize(
    "listed",
    [
        "chunk_seconds=4,cut=fixed,subset=a%2Cb%2Fc",
        "Chunk-Seconds=4,cut=FIXED,subset=a%2Cb%2Fc,",
        "chunk_seconds%3D4%2Ccut%3Dfixed%2Csubset%3Da%252Cb%252Fc",
    ],
)
def test_the_sdk_sets_options_through_its_base_url(gateway, backend, listed):
    sdk = gateway.sdk(path=f"/run/{gateway.run}/repeat/2/with/{listed}/v1", default_headers={})
    sdk.chat.completions.create(model="m", messages=user(with_audio(speechlike(12))))
    (record,) = gateway.records()
    assert (record["repeat"], record["subset"], record["chunks"]) == (2, "a,b/c", 3)
    assert "cut:fixed" in record["changes"]


def test_a_header_and_the_body_win_over_the_url(gateway):
    gateway.http.post(
        "/with/subset=url,group=url,task=url/v1/chat/completions",
        json={"messages": user(), "earpiece": {"task": "body"}},
        headers={"x-earpiece-group": "header", "x-earpiece-task": "header"},
    ).raise_for_status()
    (record,) = gateway.records()
    assert (record["subset"], record["group"], record["task"]) == ("url", "header", "body")


@pytest.mark.parametrize(
    ("listed", "named"),
    [
        ("cut=sideways", "cut"),
        ("chunk_second=4", "chunk_seconds"),
        ("vad", "vad"),
        ("task=a,task=b", "task"),
        ("run=other", "run"),
        ("reference=words", "reference"),
        ("model=m", "model"),
    ],
)
def test_a_bad_option_is_a_400_that_names_it(gateway, backend, listed, named):
    reply = post(gateway, f"/run/{gateway.run}/with/{listed}/v1")
    assert (reply.status_code, backend.calls) == (400, [])
    assert named in reply.json()["error"]["message"]
    assert [record["status"] for record in gateway.records()] == [400]


@pytest.mark.parametrize(
    ("query", "named"),
    [("run=r", "run"), ("api-version=1&Task-Type=asr", "task_type"), ("capture", "capture")],
)
def test_an_option_in_the_query_string_is_a_400_that_shows_the_path(gateway, backend, query, named):
    reply = gateway.http.post(f"/v1/chat/completions?{query}", json={"messages": user()})
    assert (reply.status_code, backend.calls) == (400, [])
    assert reply.json()["error"]["param"] == f"earpiece.{named}"
    assert "/run/NAME/with/" in reply.json()["error"]["message"]
    assert [record["status"] for record in gateway.records()] == [400]


@pytest.mark.parametrize("prefix", ["/v1/v1", "/run/r/v1/v1", "/run/r/with/cut=fixed/v1/"])
def test_a_base_url_that_a_harness_has_added_to_works(gateway, prefix):
    assert post(gateway, prefix).status_code == 200


def test_a_404_names_the_path(gateway):
    reply = post(gateway, "/run/r/v2")
    assert reply.status_code == 404
    assert "/run/r/v2/chat/completions" in reply.json()["error"]["message"]
