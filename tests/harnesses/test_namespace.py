"""The isolation of harnesses that call outside. These tests only look, and connect to loopback."""

import json
import os
import subprocess

import pytest

from tests.harnesses import namespace
from tests.harnesses.namespace import isolated


def listed(*words):
    env = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    return json.loads(subprocess.check_output(["ip", "-json", *words], env=env))


@isolated()
def test_an_isolated_test_has_its_gateway_and_no_route_out(serve, upstream):
    assert [link["ifname"] for link in listed("link", "show", "up") if link] == ["lo"]
    assert {route["dev"] for route in listed("route", "show", "table", "all")} == {"lo"}
    assert serve(upstream=upstream.url).chat().is_success


@isolated()
def fails():
    raise AssertionError("it ran")


def test_where_no_namespace_can_be_made_the_test_is_skipped_and_not_run(monkeypatch):
    monkeypatch.setattr(namespace, "ENTER", ["sh", "-c", "echo not permitted >&2; false"])
    with pytest.raises(pytest.skip.Exception, match=r"no network namespace .*: not permitted"):
        fails()


def test_a_failure_inside_fails_the_test(monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-o python_functions=fails")
    with pytest.raises(AssertionError, match="it ran"):
        fails()


def test_gym_is_refused_outside_a_namespace(recipe):
    with pytest.raises(AssertionError, match="namespace"):
        recipe("NeMo Gym", "nemo-gym")
