"""The list of samples and the view of one, in a real browser."""

import re

from playwright.sync_api import expect

from tests.support.audio import encode, speechlike
from tests.support.chat import audio_part
from tests.support.gateway import free_port
from tests.support.scripted_runs import post_scores, running_gateway, send


def tasks(page):
    return page.locator("#rows td:first-child")


def test_the_list_filters_and_sorts(page, site):
    page.goto(f"{site.url}/ui#run=asr&view=samples")
    page.locator("#model").select_option("rough")
    page.locator("#outcome").select_option("ok")
    expect(page.locator("#samples h2")).to_have_text("8 samples")
    page.get_by_role("link", name="wer_whisper").focus()
    page.keyboard.press("Enter")
    expect(tasks(page)).to_have_text([t for t in ("hill", "jay", "sea", "fox") for _ in range(2)])
    expect(page.get_by_role("link", name="wer_whisper")).to_be_focused()
    page.locator("#subset").select_option("places")
    page.get_by_label("Field to filter by").select_option("wer")
    page.get_by_label("Comparison").select_option("<")
    page.get_by_label("Value").fill("0.5")
    page.keyboard.press("Enter")
    expect(tasks(page)).to_have_text(["sea", "sea"])
    page.locator("#flag").select_option("empty")
    expect(page.locator("#samples")).to_contain_text("No sample matches these filters.")
    page.get_by_role("link", name="Clear all filters").click()
    expect(page.locator("#samples h2")).to_have_text("22 samples")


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
    page.get_by_role("link", name="best").click()
    expect(page.locator(".answer")).to_contain_text("scores onlyreward500")


def test_from_the_largest_difference_to_its_words(page, site):
    page.goto(f"{site.url}/ui#run=asr&view=differences")
    expect(page.locator("#differing td:first-child")).to_have_text(["hill", "jay", "sea"])
    page.get_by_role("link", name="jay").click()
    expect(page.locator(".answer h2")).to_contain_text(["exact, repeat 0", "rough, repeat 0"])
    expect(page.locator(".prompt .passage")).to_have_text(["Transcribe.", "a blue jay sang"])
    expect(page.locator(".diff del")).to_have_text(["jay"])
    expect(page.locator(".diff ins")).to_have_text(["day", "loudly"])
    expect(page.locator(".answer").last).to_contain_text("2 errors in 4 words")

    page.get_by_role("link", name="Show beside its other repeats").click()
    expect(page.locator(".answer h2")).to_contain_text(["exact, repeat 0", "exact, repeat 1"])
    page.locator("#siblings").get_by_role("checkbox").last.check()
    expect(page.locator(".answer")).to_have_count(3)
    expect(page.locator("clip-player")).to_have_count(1)


def test_a_format_that_browsers_lack_is_converted(page, site):
    aiff = audio_part(encode(speechlike(2), "aiff"), "aiff")
    sent = send(site, "aiff", audio=aiff, capture=True)
    page.goto(f"{site.url}/ui#run=aiff&view=sample&id={sent}")
    expect(page.locator("audio")).to_have_js_property("duration", 2)


def test_a_clip_that_was_sent_in_parts_shows_its_cuts(page, site):
    options = {"long_audio": "parts", "chunk_seconds": 5, "capture": True}
    sent = send(site, "parts", audio=audio_part(speechlike(7)), **options)
    page.goto(f"{site.url}/ui#run=parts&view=sample&id={sent}")
    expect(page.locator(".wave .cut")).to_have_count(1)
    expect(page.locator(".chunks button")).to_have_count(2)


def test_a_refresh_keeps_what_the_reader_closed_and_typed(page, site):
    sent = send(site, "reading", repeat=0)
    page.goto(f"{site.url}/ui#run=reading&view=sample&id={sent}")
    expect(page.locator(".answer")).to_contain_text("send it with the option `capture`")
    page.get_by_text("Record", exact=True).click()
    send(site, "reading", repeat=1)
    expect(page.locator("#siblings")).to_be_visible()
    expect(page.locator(".record")).to_be_hidden()
    page.get_by_role("link", name="Samples", exact=True).click()
    page.get_by_label("Task", exact=True).fill("half a na")
    send(site, "reading", repeat=2)
    expect(tasks(page)).to_have_count(3)
    expect(page.get_by_label("Task", exact=True)).to_have_value("half a na")
    expect(page.get_by_label("Task", exact=True)).to_be_focused()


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
            tasks(page).first.get_by_role("link").click()
            page.get_by_role("link", name="Show beside its other repeats").click()
            expect(page.locator(".answer").nth(own)).to_contain_text(f"Reply {own}.")
            expect(page.locator(".answer").nth(1 - own)).to_contain_text("Another replica may")
        redis_server.kill()
        expect(page.locator("#status")).to_contain_text("Partial view")


def test_earpiece_ui_shows_stored_records_with_no_gateway(page, home, spawn):
    with running_gateway(home / "old") as gateway:
        send(gateway, "a run", audio=audio_part(speechlike(2)), capture=True)
        send(gateway, "a newer run")
        assert gateway.stop() == 0
    process = spawn("ui", "a run", "--data-dir", home / "old" / "data", "--port", free_port())
    page.goto(re.search(r"http://\S+", process.stdout.readline())[0])
    expect(page.locator("#title")).to_have_text("a run")
    page.get_by_role("link", name="With audio 1").click()
    tasks(page).get_by_role("link").click()
    expect(page.locator(".wave path")).to_be_attached()
    base = page.url.partition("/ui")[0]
    assert page.request.post(f"{base}/v1/chat/completions", data={}).status == 404
    process.terminate()
    assert process.wait(60) == 0
