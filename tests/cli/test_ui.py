"""`earpiece ui`. The browser tests look at its page."""

import re

import httpx
import pytest

from tests.support.gateway import free_port
from tests.support.scripted_runs import running_gateway, send


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The settings file of a gateway that has stopped, with one run and a key."""
    with running_gateway(tmp_path_factory.mktemp("stored"), api_keys=["right"]) as gateway:
        gateway.http.headers["authorization"] = "Bearer right"
        send(gateway, "kept")
    return gateway.config


def test_it_keeps_the_gateway_s_guards_and_changes_nothing(stored, spawn):
    process = spawn("ui", "--config", stored, "--port", free_port())
    url = re.search(r"(http://\S+)/ui$", process.stdout.readline())[1]
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        assert http.get("/ui").status_code == 200
        assert http.get("/samples?run=kept").status_code == 401
        http.headers["authorization"] = "Bearer right"
        assert http.get("/runs", headers={"origin": "http://other.example"}).status_code == 403
        assert http.delete("/runs/kept").status_code == 405
        assert http.post("/scores", json=[]).status_code == 405
        assert http.get("/samples?run=kept").json()["total"] == 1


def test_it_says_what_is_missing(stored, earpiece, home):
    status, _, errors = earpiece("ui", "kep", "--config", stored)
    assert (status, "The newest runs are 'kept'" in errors) == (2, True)
    status, _, errors = earpiece("ui")
    assert (status, "There are no records in" in errors) == (2, True)
    assert list(home.iterdir()) == []
