"""Reads what a mock provider heard, and what the gateway says that it changed."""

import base64

from tests.support.providers import reports


def b64(data):
    return base64.b64encode(data).decode()


def heard(text):
    """The seconds of each clip that reached the mock."""
    return [seconds for report in reports(text) for seconds in report["heard"]]


def changes(reply):
    return set(filter(None, reply.headers.get("x-earpiece-changes", "").split(",")))
