"""A real browser, and a gateway with a finished run for it to look at."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.scripted_runs import running_gateway, transcription_run
from tests.support.shared import missing

WAIT_MS = 60_000
VIEWPORT = {"width": 1280, "height": 720}
expect.set_options(timeout=WAIT_MS)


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


@contextmanager
def opened_tab(browser):
    """Notes in `faults` when a script throws, or the page asks for anything but its own routes."""
    tab = browser.new_page(permissions=["clipboard-read", "clipboard-write"], viewport=VIEWPORT)
    faults = tab.faults = []
    own = ("http://127.0.0.1:", "blob:http://127.0.0.1:", "data:")
    tab.set_default_timeout(WAIT_MS)
    tab.on("pageerror", faults.append)
    tab.on("console", lambda note: "Failed to" in note.text or faults.append(note.text))
    tab.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent))
    yield tab
    tab.close()


@pytest.fixture(scope="module")
def _tab(browser):
    with opened_tab(browser) as tab:
        yield tab


@pytest.fixture
def page(_tab):
    """The module's tab, as if new. To open one costs more than most tests do."""
    _tab.faults.clear()
    _tab.set_viewport_size(VIEWPORT)
    _tab.emulate_media(media="screen", color_scheme="light")
    _tab.mouse.move(0, 0)
    yield _tab
    _tab.goto("about:blank")
    assert _tab.faults == []


@pytest.fixture
def own_page(browser):
    """For a test that leaves something in its tab, such as a script."""
    with opened_tab(browser) as tab:
        yield tab
    assert tab.faults == []


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """It has the runs "asr" and "three". Tests add runs of their own."""
    with running_gateway(tmp_path_factory.mktemp("site")) as gateway:
        transcription_run(gateway, "asr", capture=True)
        three_models(gateway)
        yield gateway


def three_models(gateway):
    """Accuracy on two data sets of 40 tasks. "close" ties with "best", and "weak" leads on one."""
    right = {"best": (36, 30), "close": (35, 29), "weak": (8, 32)}
    rows = [
        {"model": model, "subset": subset, "task": f"t{n}", "scores": {"accuracy": n < count}}
        for model, counts in right.items()
        for subset, count in zip(("music", "speech"), counts, strict=True)
        for n in range(40)
    ]
    gateway.http.post("/scores?run=three", json=rows).raise_for_status()
