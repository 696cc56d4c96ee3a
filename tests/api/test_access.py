"""Clients' keys, upstreams' keys and other sites' pages."""

import json
import re

import httpx
import pytest

from earpiece.errors import Forbidden
from earpiece.settings import Settings
from earpiece.upstream.address import resolve_addresses
from earpiece.wire.origins import check_origin
from tests.support.gateway import free_port


def test_keys_guard_every_route_but_three(serve, upstream):
    keys = ["plain-key-1", {"key_env": "TEAM_KEY", "name": "team", "requests_per_minute": 2}]
    gateway = serve(upstream=upstream.url, api_keys=keys, env={"TEAM_KEY": "team-key-2"})
    guarded = [
        "/stats",
        "/runs",
        "/records",
        "/metrics",
        "/docs",
        "/openapi.json",
        "/v1/models",
        "/x",
    ]
    assert {gateway.http.get(path).status_code for path in guarded} == {401}
    assert {gateway.http.head(path).status_code for path in guarded} == {401}
    assert {gateway.http.get(path).status_code for path in ("/healthz", "/readyz", "/ui")} == {200}
    for wrong in ({}, {"authorization": "Bearer plain-key-"}, {"api-key": "é".encode()}):
        assert gateway.chat(headers=wrong).json()["error"]["code"] == "invalid_api_key"

    replies = [gateway.chat(headers={"api-key": "team-key-2"}) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert int(replies[2].headers["retry-after"]) >= 1
    gateway.http.headers["authorization"] = "bearer plain-key-1"
    assert gateway.chat().status_code == 200
    assert [record.get("client") for record in gateway.records()] == ["team"] * 3 + [None]
    assert not any("authorization" in call.headers for call in upstream.calls)
    assert "-key-" not in gateway.log + json.dumps(gateway.records())


def test_a_clients_key_goes_only_where_it_may(serve, upstream):
    key = {"authorization": "Bearer mine"}
    serve(upstream=upstream.url).chat(headers=key)
    upstreams = {
        "closed": {"base_url": upstream.url},
        "open": {"base_url": upstream.url, "forward_auth": True},
        "own": {"base_url": upstream.url, "forward_auth": True, "api_key": "its"},
        "usual": {"base_url": upstream.url, "provider": "openai", "headers": {"X-Team": "a"}},
    }
    several = serve(upstreams=upstreams, env={"OPENAI_API_KEY": "only-for-openai"})
    for name in upstreams:
        several.chat(model=f"{name}:m", headers=key)
    sent = [call.headers.get("authorization") for call in upstream.calls]
    assert sent == ["Bearer mine", None, "Bearer mine", "Bearer its", None]
    assert upstream.calls[-1].headers["x-team"] == "a"


def test_the_usual_variables_are_read_in_order(monkeypatch):
    def key():
        return resolve_addresses(Settings(provider="gemini"))[0]["default"].key

    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    monkeypatch.setenv("GOOGLE_API_KEY", "second")
    assert key() == "second"
    monkeypatch.setenv("GEMINI_API_KEY", "first")
    assert key() == "first"


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "http://rebound.example:8080", "host": "rebound.example:8080"},
        {"user-agent": "Mozilla/5.0", "host": "rebound.example:8080"},
    ],
)
def test_another_sites_page_is_refused(gateway, backend, headers):
    reply = gateway.chat(headers=headers)
    assert (reply.status_code, backend.calls) == (403, [])
    assert gateway.http.get("/runs", headers=headers).status_code == 403
    assert "access-control-allow-origin" not in reply.headers


def test_its_own_page_and_other_programs_are_let_in(gateway):
    assert gateway.chat(headers={"origin": gateway.url}).status_code == 200
    assert gateway.chat(headers={"host": "gateway.internal"}).status_code == 200


def test_a_refused_head_is_answered(gateway):
    assert gateway.http.head("/v1/models").status_code == 405
    assert gateway.http.head("/healthz", headers={"origin": "null"}).status_code == 403


def test_with_no_keys_a_browsers_host_is_checked_on_any_address(serve, upstream, spawn):
    gateway = serve(upstream=upstream.url, host="0.0.0.0", cors_origins=["https://Lab.example"])
    gateway.chat()
    viewer = spawn(
        "ui", "--config", gateway.config, "--host", "0.0.0.0", "--port", port := free_port()
    )
    viewer.stdout.readline()

    def status(url, host, agent="Mozilla/5.0"):
        headers = {"host": host, "user-agent": agent}
        return httpx.get(f"{url}/runs", headers=headers, trust_env=False, timeout=60).status_code

    for url in (gateway.url, f"http://127.0.0.1:{port}"):
        for host in ("localhost:1", "LOCALHOST", "192.0.2.7:8080", "[::1]:80", "lab.example:8080"):
            assert status(url, host) == 200
        for host in ("rebound.example:8080", "127.0.0.1.rebound.example", "earpiece:8080", "["):
            assert (status(url, host), status(url, host, "OpenAI/Python")) == (403, 200)


def test_the_local_model_checks_a_browsers_host(local_model):
    def status(**headers):
        url = f"{local_model.url}/models"
        return httpx.get(url, headers=headers, trust_env=False, timeout=60).status_code

    browser = {"user-agent": "Mozilla/5.0"}
    assert (status(**browser), status(host="whisper:8000")) == (200, 200)
    assert (status(host="rebound.example", **browser), status(origin="null")) == (403, 403)


def test_a_page_that_hides_its_user_agent_is_told_from_nodes_fetch():
    page = {"host": "rebound.example", "user-agent": "node", "accept-language": "*"}
    check_origin(page | {"sec-fetch-mode": "cors"}, (), has_keys=False)
    check_origin(page, (), has_keys=True)
    for headers in (page, page | {"sec-fetch-mode": "cors", "sec-fetch-site": "same-origin"}):
        with pytest.raises(Forbidden, match="localhost"):
            check_origin(headers, (), has_keys=False)


@pytest.mark.parametrize("path", ["/ui", "/docs"])
def test_no_page_may_load_another_sites_code(gateway, path):
    page = gateway.http.get(path).raise_for_status()
    policy = page.headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert not re.search(r"\*|https?:|\w\.\w", policy)
    assert not re.search(r"""(src|href)=["']?(https?:)?//""", page.text)


def test_docs_shows_every_route(gateway):
    shown = gateway.http.get("/docs").text
    assert all(path in shown for path in gateway.http.get("/openapi.json").json()["paths"])


def test_cors_is_opt_in(serve, upstream):
    gateway = serve(upstream=upstream.url, cors_origins=["https://lab.example"], api_keys=["k"])
    origin = {"origin": "https://lab.example"}
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "api-key"}
    assert gateway.http.options("/v1/chat/completions", headers=origin | asking).status_code == 200
    reply = gateway.chat(headers=origin | {"api-key": "k"})
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (
        200,
        origin["origin"],
    )
    assert gateway.chat(headers={"origin": "https://x.example", "api-key": "k"}).status_code == 403
