"""A real model's transcript of a long recording, read and heard in a real browser."""

import re
from importlib.resources import files

import pytest
from playwright.sync_api import expect

RECORDINGS = files("earpiece") / "recordings"


def test_a_real_model_s_long_recording_can_be_read_and_heard(page, serve, local_model):
    gateway = serve(upstream=local_model.url, provider="vllm", capture="always")
    reply = gateway.http.post(
        "/v1/audio/transcriptions",
        files={"file": ("story.ogg", (RECORDINGS / "demo.ogg").read_bytes())},
        data={
            "model": local_model.model,
            "earpiece[reference]": (RECORDINGS / "demo.txt").read_text(),
        },
        timeout=500,
    )
    chunks = reply.raise_for_status().json()["earpiece"]["chunks"]
    page.goto(gateway.url)
    page.get_by_role("link", name="Cut into chunks 1").click()
    page.locator("#rows td:first-child a").click()
    page.get_by_text(f"{len(chunks)} chunks").click()
    expect(page.locator(".chunks.all li")).to_contain_text([chunk["text"] for chunk in chunks])
    expect(page.locator(".diff")).to_contain_text("you have now heard the whole recording")
    expect(page.locator(".wave .cut")).to_have_count(len(chunks) - 1)

    audio = page.locator("audio")
    page.get_by_role("button", name="Play chunk 2").click()
    expect(audio).to_have_js_property("paused", False)
    assert chunks[1]["start"] <= audio.evaluate("audio => audio.currentTime") < chunks[1]["end"]
    # A refresh leaves it playing, and it stops by itself at the chunk's end.
    with page.expect_response(re.compile("/samples/[^/]+[?]")):
        pass
    audio.evaluate("(audio, time) => (audio.currentTime = time)", chunks[1]["end"] - 0.3)
    expect(audio).to_have_js_property("paused", True)
    assert audio.evaluate("audio => audio.currentTime") == pytest.approx(chunks[1]["end"], abs=1)
    page.locator(".chunks.all button").first.press("Enter")
    expect(audio).to_have_js_property("paused", False)
    assert audio.evaluate("audio => audio.currentTime") < chunks[0]["end"]
