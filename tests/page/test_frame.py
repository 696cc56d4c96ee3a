"""What surrounds the views: keys, the list of runs, the status light, and the page's address."""

import os
import re
import signal
from urllib.parse import urlencode

import aiohttp
import pytest
from aiohttp import web
from playwright.sync_api import expect

from tests.support.audio import speechlike
from tests.support.chat import audio_part
from tests.support.scripted_runs import post_scores, running_gateway, send


def test_it_asks_for_a_key_starts_empty_and_updates_live(page, tmp_path):
    keys = ["right", {"key": "sender", "can": ["send"]}]
    with running_gateway(tmp_path, api_keys=keys) as gateway:
        page.goto(gateway.url)
        outcomes = {"wrong": "That key was refused.", "sender": "read", "right": "No runs yet"}
        for key, outcome in outcomes.items():
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Open").click()
            expect(page.locator("#key-error, #empty")).to_contain_text(outcome)
        expect(page.locator("body")).not_to_contain_text("refused")
        page.get_by_role("button", name="Copy earpiece eval").click()
        expect(page.get_by_text("Copied")).to_be_attached()
        assert f"--gateway {gateway.url} " in page.evaluate("navigator.clipboard.readText()")

        gateway.http.headers["authorization"] = "Bearer sender"
        for count in (1, 2):
            send(gateway, "live", audio=audio_part(speechlike(2)), capture=True)
            expect(page.locator("#fates a")).to_have_text(f"{count} answered")
        page.locator("#fates a").click()
        page.locator("#rows tbody a").first.click()
        expect(page.locator("audio")).to_have_js_property("duration", 2)


def test_an_old_run_with_new_scores_rises_to_the_top_of_a_long_list(page, tmp_path):
    with running_gateway(tmp_path) as gateway:
        rows = [{"run": f"run-{n}", "model": "m", "task": "t", "reward": 1} for n in range(230)]
        gateway.http.post("/scores", json=rows).raise_for_status()
        names = [entry["run"] for entry in gateway.http.get("/runs").json()["runs"]]
        page.goto(f"{gateway.url}/ui#run={names[150]}")
        expect(page.locator("#runs [aria-current]")).to_be_in_viewport()
        expect(page.locator("#runs")).to_contain_text("And 30 more.")
        post_scores(gateway, names[-1], [("better", "t", 0, {"reward": 7})])
        expect(page.locator("#runs b").first).to_have_text(names[-1])
        expect(page.locator("#runs a").first).to_contain_text(re.compile("better: reward 7", re.I))

        page.locator("#filter").focus()
        for key in ("Tab", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#title")).to_have_text(names[151])
        post_scores(gateway, names[151], [("m", "u", 0, {"reward": 0})])
        expect(page.locator("#results")).to_contain_text("2 tasks")
        expect(page.locator("#runs b").first).to_have_text(names[-1])  # it holds while in use
        page.locator("#filter").fill("run")
        expect(page.locator("#runs b").first).to_have_text(names[151])
        page.locator("#filter").fill("nothing like it")
        expect(page.locator("#runs")).to_have_text("No run matches.")


def test_a_run_is_deleted_only_after_a_confirmation(page, site):
    send(site, name := "doomed/run #1", capture=True)
    page.goto(f"{site.url}/ui#{urlencode({'run': name})}")
    page.get_by_role("button", name="Delete run").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Delete “{name}”?")
    page.keyboard.press("Enter")  # on Cancel
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert site.http.get("/stats", params={"run": name}).status_code == 200
    page.get_by_role("button", name="Delete run").click()
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.locator("#title")).not_to_have_text(name)
    expect(page.locator("#runs")).not_to_contain_text(name)
    assert site.http.get("/stats", params={"run": name}).status_code == 404


def test_the_light_says_live_only_while_the_figures_are_current(page, site):
    page.goto(f"{site.url}/ui#run=three")
    expect(page.locator("#status")).to_have_text("Live")
    os.kill(site.process.pid, signal.SIGSTOP)
    try:
        expect(page.locator("#status")).to_contain_text("The figures are old, from")
        page.locator("#other").select_option("weak")
        expect(page.locator("#status")).to_contain_text("belong to your last choice")
        expect(page.locator("#results")).to_have_css("opacity", "0.45")
    finally:
        os.kill(site.process.pid, signal.SIGCONT)
    expect(page.locator("#comparison .chart")).to_contain_text("best minus weak")
    expect(page.locator("#results")).to_have_css("opacity", "1")
    page.evaluate(SLOW_NETWORK)
    expect(page.locator("#status")).to_have_text(re.compile(r"Updates every \d+ s"))


SLOW_NETWORK = """() => {
  const { fetch } = window;
  window.fetch = (...given) => new Promise((go) => setTimeout(go, 200)).then(() => fetch(...given));
}"""


@pytest.fixture
def prefixed(site, make_upstream):
    """The gateway behind a proxy that serves it under /lab/ear, and nowhere else."""

    async def forward(call):
        if not call.path.startswith("/lab/ear/"):
            return web.Response(status=404)
        url = site.url + call.request.raw_path.removeprefix("/lab/ear")
        async with aiohttp.request("GET", url, allow_redirects=False) as reply:
            kept = {k: reply.headers[k] for k in ("content-type", "location") if k in reply.headers}
            return web.Response(status=reply.status, headers=kept, body=await reply.read())

    return f"http://127.0.0.1:{make_upstream(forward).port}/lab/ear"


def test_it_works_behind_a_path_prefix(page, prefixed):
    for path in ("/", "/ui/", "/ui"):
        page.goto("about:blank")
        page.goto(f"{prefixed}{path}#run=asr&view=samples")
        expect(page).to_have_url(f"{prefixed}/ui#run=asr&view=samples")
        expect(page.locator("#samples h2")).to_have_text("22 samples")
    page.get_by_role("link", name="jay").first.click()
    expect(page.locator(".wave path")).to_be_attached()

    page.goto(f"{prefixed}/docs")
    expect(page.get_by_text("GET /samples", exact=True)).to_be_visible()
    named = page.get_by_role("link", name="openapi.json").evaluate("link => link.href")
    assert "/samples" in page.request.get(named).json()["paths"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_each_view_fits_a_phone_and_its_text_stands_out(page, site, scheme):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 360, "height": 700})
    views = {
        "view=summary": "#lengths",
        "view=samples": "#rows",
        "view=differences": "#differing",
        "view=sample&task=hill&model=exact&other=rough": ".wave path",
    }
    for view, last in views.items():
        page.goto(f"{site.url}/ui#run=asr&{view}")
        expect(page.locator(last)).to_be_attached()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view
        colours = page.evaluate(TEXT_COLOURS)
        assert min(contrast(*pair) for pair in colours) >= 4.5, view
    page.get_by_role("button", name="Runs").click()
    page.locator("#runs").get_by_role("link", name="three").click()
    expect(page.locator("#title")).to_have_text("three")
    expect(page.locator("#runs")).to_be_hidden()
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (luminance(background) > 0.5) == (scheme == "light")


# Each text's colour, with that of the nearest background behind it.
TEXT_COLOURS = """() => {
  const texts = document.querySelectorAll("main :is([href], p, small, td, th, .badge, del, ins)");
  const behind = (item) => {
    const colour = getComputedStyle(item).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(item.parentElement) : colour;
  };
  return [...texts].map((item) => [getComputedStyle(item).color, behind(item)]);
}"""


def luminance(colour):
    channels = [int(value) / 255 for value in re.findall(r"\d+", colour)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def contrast(*colours):
    """As WCAG defines it."""
    dark, light = sorted(map(luminance, colours))
    return (light + 0.05) / (dark + 0.05)
