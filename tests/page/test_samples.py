"""The list of samples and the view of one, in a real browser."""

import re
import shutil

import numpy as np
from aiohttp import web
from playwright.sync_api import expect

from tests.support.audio import bursts, encode, speechlike, to_wav
from tests.support.chat import audio_part
from tests.support.scripted_runs import post_scores, running_gateway, send
from tests.support.upstream import Upstream, completion


def tasks(page):
    return page.locator("#rows td:first-child a")


def find(page, words):
    page.get_by_label("Find").fill(words)
    page.keyboard.press("Enter")


def test_the_list_filters_and_sorts(page, site):
    page.goto(f"{site.url}/ui#run=asr&view=samples")
    page.locator("#model").select_option("rough")
    page.locator("#outcome").select_option("ok")
    expect(page.locator("#samples h2")).to_have_text("8 samples")
    page.get_by_role("link", name="WER", exact=True).press("Enter")
    expect(tasks(page)).to_have_text([t for t in ("hill", "jay", "sea", "fox") for _ in range(2)])
    expect(page.get_by_role("link", name="WER", exact=True)).to_be_focused()
    page.locator("#subset").select_option("places")
    page.get_by_label("Score to filter by").select_option("wer")
    page.get_by_label("Comparison").select_option("<")
    page.get_by_label("Value").fill("50")
    page.keyboard.press("Enter")
    expect(tasks(page)).to_have_text(["sea", "sea"])
    expect(page.locator(".chip")).to_have_text("Plain WER < 50% ×")
    page.locator("#flag").select_option("empty")
    expect(page.locator("#samples")).to_contain_text("No sample matches.")
    page.get_by_role("link", name="Clear all filters").click()
    expect(page.locator("#samples h2")).to_have_text("22 samples")


def test_a_phone_can_sort_by_every_column(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{site.url}/ui#run=asr&view=samples")
    for order, first in {"Task": "sea", "Outcome": "lost-5", "Model": "fox"}.items():
        page.get_by_label("Sort").select_option(label=f"{order}, falling")
        expect(tasks(page).first).to_have_text(first)


def test_a_search_finds_words_and_parts_of_ids_and_replaces_the_last(page, site):
    page.goto(f"{site.url}/ui#run=asr&view=samples")
    find(page, "LOUDLY")
    expect(page.locator("#rows td.words")).to_have_text(
        ["a blue jay sanga blue day sang loudly"] * 2
    )
    expect(page.locator("mark")).to_have_text(["loudly"] * 2)
    find(page, "ost-4")
    expect(tasks(page)).to_have_text(["lost-4"])
    find(page, "(.*")
    expect(page.locator("#samples h2")).to_have_text("0 samples")
    page.go_back()
    expect(page.get_by_label("Find")).to_have_value("ost-4")


def test_the_list_pages_and_holds_still_under_the_pointer(page, site):
    post_scores(site, "many", [("m", f"t{n}", 0, {"reward": n}) for n in range(120)])
    page.goto(f"{site.url}/ui#run=many&view=samples&sort=-reward")
    for button, first, rows in [("Next", 69, 50), ("Last", 19, 20), ("First", 119, 50)]:
        page.get_by_role("link", name=button).last.click()
        expect(tasks(page).first).to_have_text(f"t{first}")
        expect(tasks(page)).to_have_count(rows)
    tasks(page).first.hover()
    post_scores(site, "many", [("m", "best", 0, {"reward": 500})])
    expect(page.locator("#status")).to_contain_text("Paused")
    expect(tasks(page).first).to_have_text("t119")
    page.locator("#title").hover()
    page.locator("#rows").get_by_role("link", name="best").click()
    expect(page.locator(".answer h2")).to_contain_text("scores only")
    expect(page.locator(".scores dd")).to_have_text("500")


def test_next_and_previous_follow_the_list_and_back_keeps_its_place(page, site):
    post_scores(site, "walk", [("m", f"t{n}", 0, {"reward": n}) for n in range(60)])
    page.goto(f"{site.url}/ui#run=walk&view=samples&sort=-reward")
    last = page.get_by_role("link", name="t10", exact=True)
    last.scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    last.click()
    expect(page.get_by_role("navigation", name="Samples")).to_contain_text("50 of 60")
    page.go_back()
    expect(last).to_be_focused()
    expect(last).to_be_in_viewport()
    assert page.evaluate("scrollY") == scrolled > 0

    page.keyboard.press("Enter")
    for button, task in [("Previous", "t11"), ("Next", "t10"), ("Next", "t9")]:
        page.get_by_role("navigation", name="Samples").get_by_role("link", name=button).click()
        expect(page.locator("#task")).to_have_text(task)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#task")).to_have_text("t8")
    page.get_by_role("link", name="List").click()
    expect(tasks(page).first).to_have_text("t9")


def test_from_the_largest_difference_to_its_words(page, site):
    page.goto(f"{site.url}/ui#run=asr&view=differences")
    expect(page.locator("#differing a")).to_have_text(["hill", "jay", "sea"])
    page.get_by_role("link", name="hill").click()
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".prompt .passage")).to_have_text(["Transcribe.", "a blue jay sang"])
    expect(page.locator(".answer h2")).to_contain_text(["exact repeat 0", "rough repeat 0"])
    expect(page.locator(".diff del")).to_have_text(["jay"])
    expect(page.locator(".diff ins")).to_have_text(["day", "loudly"])
    expect(page.locator(".answer").last).to_contain_text("2 errors in 4 words")
    expect(page.locator("#shortcuts a")).to_have_text(["Show beside its other repeats"])

    page.locator("#shortcuts a").click()
    expect(page.locator(".answer h2")).to_contain_text(["exact repeat 0", "exact repeat 1"])
    expect(page.locator(".player")).to_have_count(1)
    ticked = page.locator("#siblings input:checked")
    ticked.last.click()
    expect(page.locator(".answer")).to_have_count(1)
    expect(ticked).to_be_disabled()


def test_a_difference_at_one_step_opens_that_steps_samples(page, site):
    for model, step, text in [("a", 1, "x y"), ("b", 1, "x z"), ("a", 2, "x y"), ("b", 2, "w z")]:
        send(site, "steps", model, orders={"say": text}, reference="x y", step=step, capture=True)
    page.goto(f"{site.url}/ui#run=steps&view=differences")
    expect(page.locator("#differing small")).to_have_text(["step 2", "step 1"])
    page.locator("#differing a").last.click()
    expect(page.locator(".reply")).to_have_text(["x y", "x z"])
    page.get_by_role("link", name="Previous").click()
    expect(page.locator(".reply")).to_have_text(["x y", "w z"])


def test_failures_lead_to_their_samples(page, site):
    page.goto(f"{site.url}/ui#run=asr")
    expect(page.locator("#fates")).to_have_text("22 samples: 16 answered, 3 refused, 3 failed")
    expect(page.locator("#failures a")).to_contain_text(
        ["Scripted 400.", "Scripted 429.", "Scripted 500."]
    )
    expect(page.locator("#failures td.number")).to_have_text(["3", "2", "1"])
    page.get_by_role("link", name="Scripted 429.").click()
    expect(tasks(page)).to_have_text(["lost-3", "lost-4"])
    tasks(page).first.click()
    expect(page.locator(".answer .error")).to_contain_text("Scripted 429.")


def test_a_format_that_browsers_lack_is_converted(page, site):
    aiff = audio_part(encode(speechlike(2), "aiff"), "aiff")
    sent = send(site, "aiff", audio=aiff, capture=True)
    page.goto(f"{site.url}/ui#run=aiff&view=sample&id={sent}")
    expect(page.locator("audio")).to_have_js_property("duration", 2)


def test_two_models_that_cut_a_clip_differently_each_play_their_own_chunks(page, site):
    for model, seconds in {"a": 5, "b": 8}.items():
        options = {"chunk_seconds": seconds, "capture": True, "repeat": 0}
        sent = send(site, "cuts", model, audio=audio_part(speechlike(12)), **options)
    page.goto(f"{site.url}/ui#run=cuts&view=sample&id={sent}")
    page.get_by_role("link", name="Show beside the other models").click()
    expect(page.locator(".prompt h2")).to_have_text(["As sent to b", "As sent to a"])
    expect(page.locator(".wave").first.locator(".cut")).to_have_count(1)
    expect(page.locator(".wave").last.locator(".cut")).to_have_count(3)
    page.locator(".answer").last.get_by_text("4 chunks").click()
    page.locator(".answer").last.locator("button.play").nth(1).click()
    expect(page.locator("audio").last).to_have_js_property("paused", False)
    expect(page.locator("audio").first).to_have_js_property("paused", True)


def test_a_looping_or_failed_chunk_is_marked_one_click_from_its_badge(page, serve):
    def answer(call):
        """Only the last chunk is short."""
        if len(call.raw) > 150_000:
            return completion("All is well.")
        if call.json["model"] == "broken":
            return web.json_response({"error": {"message": "Too short."}}, status=400)
        return completion("thank you " * 200)

    upstream = Upstream(answer).start()
    gateway = serve(upstream=upstream.url, provider="vllm")
    audio = audio_part(to_wav(bursts([(0, 4.3), (4.9, 7)], 7)))
    for model in ("looping", "broken"):
        send(gateway, "r", model, audio=audio, chunk_seconds=5, capture=True, guard="flag")
    upstream.stop()
    page.goto(f"{gateway.url}/ui#run=r&view=samples")
    page.locator("#rows").get_by_role("link", name="loop").click()
    expect(page.locator(".chunk.flagged")).to_have_accessible_name(re.compile("chunk 2.*loop"))
    expect(page.locator(".chunk.flagged")).to_be_focused()
    expect(page.locator(".chunks.flagged .passage")).to_contain_text("thank you thank you")
    expect(page.locator(".chunks.flagged")).to_be_in_viewport()
    page.locator(".answer h2").get_by_role("button", name="loop").click()
    expect(page.locator("audio")).to_have_js_property("paused", False)
    assert page.locator("audio").evaluate("audio => audio.currentTime") > 4

    page.get_by_role("link", name="Next").click()
    expect(page.locator(".chunk.flagged")).to_have_accessible_name(re.compile("failed"))
    expect(page.locator(".answer .error")).to_contain_text("Too short.")

    shutil.rmtree(gateway.folder / "data" / "capture")
    expect(page.locator(".answer")).to_contain_text("its content was deleted")


def test_a_split_call_is_a_dialogue(page, site):
    sides = [bursts([span], 5) for span in [(0, 2), (3, 5)]]
    sent = send(
        site, "call", audio=audio_part(to_wav(np.stack(sides, 1))), channels="split", capture=True
    )
    page.goto(f"{site.url}/ui#run=call&view=sample&id={sent}")
    expect(page.locator(".dialogue b")).to_have_text(["A", "B"])
    expect(page.locator(".dialogue .passage")).to_have_text(["Hi there."] * 2)
    first, second = (turn.bounding_box() for turn in page.locator(".dialogue li").all())
    assert first["x"] + first["width"] < second["x"]
    expect(page.locator(".wave .turn")).to_have_count(2)
    page.locator(".dialogue button").last.click()
    assert page.locator("audio").evaluate("audio => audio.currentTime") > 2


def test_a_refresh_keeps_what_the_reader_opened_and_typed(page, site):
    sent = send(site, "reading", repeat=0)
    page.goto(f"{site.url}/ui#run=reading&view=sample&id={sent}")
    page.get_by_text("Record", exact=True).click()
    send(site, "reading", repeat=1)
    expect(page.locator("#siblings")).to_be_visible()
    expect(page.locator(".record")).to_be_visible()
    page.get_by_role("link", name="Samples", exact=True).click()
    page.get_by_label("Find").fill("half a wo")
    send(site, "reading", repeat=2)
    expect(tasks(page)).to_have_count(3)
    expect(page.get_by_label("Find")).to_have_value("half a wo")
    expect(page.get_by_label("Find")).to_be_focused()


def test_two_replicas_list_the_same_samples_and_one_has_the_content(page, tmp_path, redis_server):
    with (
        running_gateway(tmp_path / "a", redis_url=redis_server.url) as first,
        running_gateway(tmp_path / "b", redis_url=redis_server.url) as second,
    ):
        for repeat, gateway in enumerate([first, second]):
            send(gateway, "r", orders={"say": f"Reply {repeat}."}, capture=True, repeat=repeat)
        for gateway, own in [(first, 0), (second, 1)]:
            page.goto(f"{gateway.url}/ui#run=r&view=samples")
            expect(tasks(page)).to_have_count(2)
            tasks(page).first.click()
            page.get_by_role("link", name="Show beside its other repeats").click()
            expect(page.locator(".answer").nth(own)).to_contain_text(f"Reply {own}.")
            expect(page.locator(".answer").nth(1 - own)).to_contain_text("replica")
        redis_server.kill()
        expect(page.locator("#status")).to_contain_text("Partial view")
