"""The proxy variables, for calls to an upstream and for fetches of audio."""

import os

import pytest
from aiohttp import web

from earpiece.providers.urls import proxy_for
from tests.support import audio
from tests.support.upstream import completion

PUBLIC = "https://api.example.com/v1"


@pytest.mark.parametrize(
    ("variables", "url", "proxy"),
    [
        ({}, PUBLIC, None),
        ({"HTTPS_PROXY": "proxy.example:3128"}, PUBLIC, "http://proxy.example:3128"),
        ({"ALL_PROXY": "http://all.example"}, PUBLIC, "http://all.example"),
        ({"ALL_PROXY": "all.example", "https_proxy": "own.example"}, PUBLIC, "http://own.example"),
        ({"HTTP_PROXY": "proxy.example"}, PUBLIC, None),
        ({"ALL_PROXY": "all.example", "NO_PROXY": "example.com"}, PUBLIC, None),
        ({"ALL_PROXY": "socks5://all.example"}, PUBLIC, None),
        ({"ALL_PROXY": "all.example"}, "http://vllm:8000/v1", None),
    ],
)
def test_which_proxy_is_chosen(monkeypatch, variables, url, proxy):
    monkeypatch.setattr(os, "environ", variables)
    assert proxy_for(url) == proxy


def test_a_fetch_and_a_call_both_go_through_the_proxy(serve, upstream):
    """The mock plays the proxy, so the made-up hosts are never looked up."""
    clip = web.Response(body=audio.tone(1))
    upstream.answer = lambda call: completion() if call.json else clip
    unset = {name: "" for name in os.environ if name.lower().endswith("_proxy")}
    gateway = serve(
        upstream="http://model.invalid/v1",
        audio_hosts=["clips.invalid"],
        env=unset | {"all_proxy": f"127.0.0.1:{upstream.port}"},
    )
    reply = gateway.chat(
        [{"type": "audio_url", "audio_url": {"url": "http://clips.invalid/a.wav"}}]
    )
    assert reply.status_code == 200, reply.text
    assert [call.headers["host"] for call in upstream.calls] == ["clips.invalid", "model.invalid"]
