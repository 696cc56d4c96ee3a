"""/ui in a real browser."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.shared import missing

REGULAR = (Path(__file__).parents[1] / "data" / "stats" / "regular.input.jsonl").read_bytes()

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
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
    opened.on("pageerror", faults.append)
    opened.on("console", lambda note: "Failed to load" in note.text or faults.append(note.text))
    opened.on(
        "request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent)
    )
    yield opened
    opened.close()
    assert faults == []


def test_it_asks_for_a_key_starts_empty_and_updates_live(page, serve, upstream):
    gateway = serve(upstream=upstream.url, api_keys=["right"])
    page.goto(f"{gateway.url}/ui")
    for key, outcome in {"wrong": "That key was refused.", "right": "No runs yet"}.items():
        page.get_by_label("API key").fill(key)
        page.get_by_role("button", name="Open").click()
        expect(page.get_by_text(outcome)).to_be_visible()

    for count in (1, 2):
        gateway.chat(headers={"authorization": "Bearer right"}).raise_for_status()
        expect(page.locator("#counts dd").first).to_have_text(str(count))
    expect(page.locator("#repeats .mark")).to_have_count(3)
    expect(page.locator("#latency .bar")).to_have_count(3)


def test_two_models_side_by_side(page, gateway):
    gateway.http.post("/scores?run=two", content=REGULAR).raise_for_status()
    page.goto(f"{gateway.url}/ui#run=two")
    expect(page.locator("#comparison .figure")).to_have_text("+0.1600.0144 to 0.306, p = 0.0326")
    expect(page.locator("#repeats .interval")).to_have_count(2 * (4 + 1))
    expect(page.locator("#repeats title").last).to_have_text(
        "model-b, across tasks: 0.550 (0.374 to 0.726)"
    )
    page.locator("#model").select_option("model-b")
    expect(page.locator("#comparison")).to_contain_text(
        "reward is lower for model-b than for model-a"
    )
    page.locator("#other").select_option("")
    expect(page.locator("#repeats .interval")).to_have_count(4 + 1)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_names_are_text_and_extreme_values_are_drawn(page, gateway):
    name = '<img src=x onerror="document.title=1">&amp;'
    rows = [
        {"model": name, "task": task, "repeat": repeat, "scores": {name: value}}
        for task, repeat, value in [("a", 0, 1.7e308), ("b", 1, 0)]
    ]
    gateway.http.post("/scores", params={"run": name}, json=rows).raise_for_status()
    reply = page.goto(f"{gateway.url}/ui")
    assert "default-src 'none'" in reply.headers["content-security-policy"]
    for place in ("#title", "#runs", "#warnings", "#models", "#field", "#repeats"):
        expect(page.locator(place)).to_contain_text(name)
    expect(page.locator("img")).to_have_count(0)
