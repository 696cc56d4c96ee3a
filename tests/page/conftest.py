"""A real browser, and a gateway with a finished run for it to look at."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.scripted_runs import running_gateway, transcription_run
from tests.support.shared import missing

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    """One for each module: while Playwright is open, it holds the thread's event loop."""
    with sync_playwright() as playwright:
        programs = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
        program = next(filter(None, programs), playwright.chromium.executable_path)
        if not os.path.exists(program):
            missing("no Chromium; install it, or run `playwright install chromium`")
        launched = playwright.chromium.launch(executable_path=program)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, or the page asks for anything but its own routes."""
    opened, faults = browser.new_page(), []
    own = ("http://127.0.0.1:", "blob:http://127.0.0.1:", "data:")
    opened.set_default_timeout(60_000)
    opened.on("pageerror", faults.append)
    opened.on("console", lambda note: "Failed to" in note.text or faults.append(note.text))
    opened.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent))
    yield opened
    opened.close()
    assert faults == []


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """It has the run "asr". Tests add runs of their own."""
    with running_gateway(tmp_path_factory.mktemp("site")) as gateway:
        transcription_run(gateway, "asr", capture=True)
        yield gateway
