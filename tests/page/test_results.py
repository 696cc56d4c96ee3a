"""A run's table and its comparisons, in a real browser."""

import re
from itertools import pairwise
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.audio import speechlike
from tests.support.chat import audio_part
from tests.support.scripted_runs import post_scores, send

CHECKPOINT = "/mnt/checkpoints/qwen2-audio-7b-instruct-sft/global_step_{}"


def rewards(model, values, repeats=1, first=0, field="reward"):
    tasks = enumerate(values, first)
    return [(model, f"t{n}", r, {field: value}) for n, value in tasks for r in range(repeats)]


def models(page):
    return page.locator("#results .model")


def values(page):
    return page.locator("#results .value")


def test_a_run_opens_on_the_gateways_table(page, site):
    page.goto(f"{site.url}/ui#run=three")
    expect(page.locator("#results th")).to_have_text(
        [
            "Model",
            *(f"{name} Accuracy · 40 tasks" for name in ("music", "speech")),
            re.compile("^Average"),
        ]
    )
    expect(page.locator(".view > :first-child")).to_have_id("results")
    expect(models(page)).to_have_text(["best", "close", "weak"])
    rows = site.http.get("/stats/table?run=three").json()["rows"]
    cells = [cell for row in rows for cell in row["cells"]]
    words = "{value:.1%} {low:.1f} to {high:.1f}"
    expect(page.locator("#results .cell")).to_have_text(
        [
            words.format(
                value=c["value"] + 1e-9, low=100 * c["ci_low_95"], high=100 * c["ci_high_95"]
            )
            for c in cells
        ]
    )
    weights = values(page).evaluate_all("all => all.map(one => getComputedStyle(one).fontWeight)")
    assert [weight == "700" for weight in weights] == [cell["top"] for cell in cells]
    assert [cell["top"] for cell in cells[::3]] == [True, True, False]


def test_the_table_sorts_and_each_cell_leads_to_its_samples(page, site):
    page.goto(f"{site.url}/ui#run=three")
    for order in (["weak", "best", "close"], ["close", "best", "weak"]):
        page.locator("#results th").get_by_role("link", name="speech").click()
        expect(models(page)).to_have_text(order)
    page.locator("#results").get_by_role("link", name="20.0%").click()
    expect(page.locator("#samples h2")).to_have_text("40 samples")
    assert [page.input_value(f"#{name}") for name in ("model", "subset")] == ["weak", "music"]


@pytest.mark.parametrize("name", ["Markdown", "LaTeX", "CSV"])
def test_the_table_is_copied_as_the_gateway_writes_it(page, site, name):
    page.goto(f"{site.url}/ui#run=three")
    page.get_by_role("button", name=f"Copy as {name}").click()
    expect(page.get_by_text("Copied")).to_be_attached()
    written = site.http.get(f"/stats/table?run=three&format={name.lower()}").text
    assert "weak" in written
    assert page.evaluate("navigator.clipboard.readText()") == written


def test_with_no_clipboard_the_text_is_shown(own_page, site):
    own_page.add_init_script("delete Navigator.prototype.clipboard")
    own_page.goto(f"{site.url}/ui#run=three")
    own_page.get_by_role("button", name="Copy as LaTeX").click()
    expect(own_page.get_by_label("The text")).to_have_value(re.compile("toprule"))


def test_error_rates_are_in_percent_under_plain_labels(page, site):
    page.goto(f"{site.url}/ui#run=asr")
    expect(page.locator("#results .card-head")).to_contain_text("WER, lower is better")
    expect(values(page)).to_have_text(["0.0%"] * 3 + ["22.2%", "50.0%", "36.1%"])
    expect(page.locator("#results")).to_contain_text("Whisper's normaliser")
    expect(page.locator("#comparison .chart")).to_contain_text("exact minus rough")
    assert "corpus_" not in page.locator("#results").inner_text()


def test_each_subset_has_the_measure_of_its_script(page, site):
    texts = {
        "en": ("that is twenty dollars", "That is $20."),
        "zh": ("我们 去 公园", "我们去花园"),
    }
    for subset, (reference, reply) in texts.items():
        send(site, "scripts", task="0", orders={"say": reply}, reference=reference, subset=subset)
    page.goto(f"{site.url}/ui#run=scripts")
    expect(page.locator("#results th")).to_have_text(
        ["Model", "en WER · 1 task", "zh CER · 1 task"]
    )
    expect(values(page)).to_have_text(["0.0%", "20.0%"])
    page.locator("#field").select_option("corpus_cer")
    expect(page.locator("#results th").last).to_contain_text("Average CER")
    page.goto(f"{site.url}/ui#run=scripts&view=samples")
    page.locator("#rows").get_by_role("link", name="0", exact=True).last.click()
    expect(page.locator(".answer")).to_have_count(1)
    expect(page.locator("#siblings")).to_have_count(0)


def test_a_page_opened_before_the_scores_follows_them(page, site):
    for model in ("a", "b"):
        send(site, "late", model, "t0", repeat=0)
    page.goto(f"{site.url}/ui#run=late")
    expect(page.locator("#results")).to_contain_text("This run has no scores yet.")
    expect(page.locator("#usage")).to_contain_text("Median")
    post_scores(site, "late", rewards("a", [0, 0, 0]) + rewards("b", [1, 1, 0]))
    expect(models(page)).to_have_text(["b", "a"])
    expect(page.locator("#comparison .chart")).to_contain_text("b minus a")
    expect(page).to_have_url(f"{site.url}/ui#run=late")


def test_an_incomplete_model_is_marked_and_its_missing_tasks_are_counted(page, site):
    post_scores(site, "quit", rewards("steady", [1] * 14 + [0] * 10) + rewards("quitter", [1] * 14))
    page.goto(f"{site.url}/ui#run=quit")
    expect(page.locator("#results td.text")).to_have_text(["steady", "quitterincomplete"])
    page.get_by_role("link", name="Differences").click()
    expect(page.locator("#differences")).to_contain_text(
        "Of the 14 tasks that both sides have, none differs. 10 more tasks have a score on one side"
    )


def test_a_posted_score_can_be_turned_round(page, site):
    post_scores(
        site, "way", rewards("a", [2] * 9, field="style") + rewards("b", [7] * 9, field="style")
    )
    page.goto(f"{site.url}/ui#run=way")
    expect(page.locator("#results")).to_contain_text("not ranked")
    expect(page.locator("#results .top")).to_have_count(0)
    for way, order in [("higher", ["b", "a"]), ("lower", ["a", "b"])]:
        page.get_by_label("style is better when").select_option(way)
        expect(page.locator("#results .card-head .note")).to_have_text(f"style, {way} is better")
        expect(models(page)).to_have_text(order)
    page.locator("#results .cell").first.click()
    page.get_by_role("link", name="Summary").click()
    expect(page.locator("#results .top .value")).to_have_text(["2"])


@pytest.mark.parametrize(
    ("a", "b", "written", "gap"),
    [
        (150_400, 120_000, ["150,400", "120,000"], "+30,400"),
        (5e-6, 3e-6, ["5.00e−6", "3.00e−6"], "+2.00e−6"),
        (2.90002, 2.90001, ["2.90002", "2.90001"], "+1.00e−5"),
    ],
)
def test_digits_show_the_difference(page, site, a, b, written, gap):
    post_scores(site, run := f"digits-{a}", rewards("a", [a] * 2) + rewards("b", [b] * 2))
    page.goto(f"{site.url}/ui#run={run}")
    expect(values(page)).to_have_text(written)
    expect(page.locator("#comparison .headline")).to_contain_text(gap)
    for chart in ("#models-0", "#comparison"):
        ticks = page.locator(f"{chart} .tick").all_text_contents()
        assert len(set(ticks)) == len(ticks) >= 2


@pytest.mark.parametrize("width", [1200, 390])
def test_long_names_are_whole_and_never_overlap(page, site, width):
    steps = range(500, 3500, 500)
    rows = [row for s in steps for row in rewards(CHECKPOINT.format(s), [0, s / 7000, 1])]
    post_scores(site, "checkpoints", rows)
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{site.url}/ui#run=checkpoints")
    names = [CHECKPOINT.format(step) for step in steps[::-1]]
    expect(models(page)).to_have_text(names)
    expect(page.locator("#models-0 .name")).to_have_text(names)
    expect(page.locator("#comparison .menu > span").first).to_have_text(f"Model {names[0]}")
    boxes = "all => all.map(one => one.getBoundingClientRect().toJSON())"
    labels = page.locator("#models-0 .name").evaluate_all(boxes)
    assert all(a["bottom"] <= b["top"] for a, b in pairwise(labels))
    shown = page.locator("#view :is(td, .menu > span, .chart text)").evaluate_all(boxes)
    assert max(box["right"] for box in shown) <= width
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_choosing_the_other_model_swaps_the_two(page, site):
    page.goto(f"{site.url}/ui#run=three")
    expect(page.locator("#comparison")).to_contain_text(
        "No clear difference between best and close"
    )
    page.locator("#other").select_option("weak")
    expect(page.locator("#comparison .headline")).to_contain_text("+32.5 points")
    page.locator("#model").select_option("weak")
    expect(page.locator("#comparison .headline")).to_contain_text("−32.5 points")
    expect(page.locator("#comparison")).to_contain_text(
        "Accuracy is clearly lower for weak than for best"
    )


def test_the_partner_in_another_run_is_the_same_model_or_the_readers_choice(page, site):
    runs = {"mine": "ab", "same": "ba", "strangers": "xy", "lone": "z"}
    for run, (first, *rest) in runs.items():
        post_scores(
            site, run, rewards(first, [1, 1]) + [r for m in rest for r in rewards(m, [0, 1])]
        )
    page.goto(f"{site.url}/ui#run=mine")
    found = {
        "same": "a in mine minus a in same",
        "lone": "a in mine minus z in lone",
        "strangers": "Choose which model of strangers to compare with.",
        "three": "Choose which model of three",
    }
    for run, words in found.items():
        page.locator("#other_run").select_option(run)
        expect(page.locator("#comparison")).to_contain_text(words)
    page.locator("#other").select_option("best")
    expect(page.locator("#comparison")).to_contain_text(
        re.compile("best has no reward in three", re.I)
    )


def test_other_audio_is_compared_only_if_asked(page, site):
    for run, seconds in {"clean": 1, "noisy": 2}.items():
        audio = audio_part(speechlike(seconds))
        send(site, run, orders={"say": run}, audio=audio, reference="clean", task="t")
    page.goto(f"{site.url}/ui#run=noisy&other_run=clean")
    expect(page.locator("#comparison")).to_contain_text("The two sides heard different audio")
    page.get_by_role("link", name="Compare them all the same").click()
    expect(page.locator("#comparison .headline")).to_contain_text("+100.0 points")
    expect(page.locator("#comparison tbody tr")).to_have_count(1)


def test_an_ablated_run_is_marked_and_compared_with_the_real_one(page, site):
    labels = {"reference": "the red fox ran home", "ablate": "silence", "subset": "animals"}
    send(site, "deaf", "exact", "fox", audio=audio_part(speechlike(1)), repeat=0, **labels)
    page.goto(f"{site.url}/ui#run=deaf&view=differences")
    expect(page.locator("#heading .badge")).to_have_text("ablated: silence")
    page.locator("#other_run").select_option("asr")
    expect(page.locator("#comparison")).to_contain_text("exact in deaf heard silence")
    page.locator("#differences").get_by_role("link", name="fox").click()
    expect(page.locator(".answer h2")).to_contain_text(["exact in deaf", "exact in asr"])


def test_an_address_that_names_what_is_not_there_says_so(page, site):
    said = {
        "run=three&model=gone": "The run three has no model “gone”",
        "run=three&field=gone": "no score “gone”",
        "run=three&view=gone": "no view called “gone”",
        "run=gone": "There is no run called 'gone'",
    }
    for address, words in said.items():
        page.goto(f"{site.url}/ui#{address}")
        expect(page.locator("#view")).to_contain_text(words)


def test_every_count_and_warning_leads_to_as_many_samples(page, site):
    send(site, "counts", task="cut", orders={"finish": "length"}, repeat=0)
    send(site, "counts", task="filtered", orders={"finish": "content_filter"}, repeat=0)
    send(site, "counts", task="silent", orders={"say": ""}, repeat=0)
    send(site, "counts", task="lost", orders={"status": 500, "code": "crashed"}, repeat=0)
    send(site, "counts", task="long", audio=audio_part(speechlike(9)), chunk_seconds=5, repeat=0)
    send(site, "counts", "flaky", orders={"status": 503, "code": "down"}, repeat=0)
    site.chat(model="hosted:gpt", top_k=5, earpiece={"run": "counts"}).raise_for_status()
    post_scores(site, "counts", [("m", "stray", 0, {"reward": 1})])
    page.goto(f"{site.url}/ui#run=counts")
    expect(page.locator("#requests")).to_contain_text("fallback for flaky 1")
    expect(page.locator("#requests")).to_contain_text("dropped:top_k 1")
    links = page.locator("#fates a, #requests a, #warnings li:has(a)").evaluate_all(
        "items => items.map(item => [item.textContent, (item.querySelector('a') ?? item).href])"
    )
    assert len(links) >= 2 + 8 + 4
    for words, address in links:
        page.goto(f"{site.url}/ui#run=counts&view=none")
        expect(page.locator("#samples")).to_have_count(0)
        page.goto(address)
        count = re.search(r"\d+", words)[0]
        expect(page.locator("#samples h2"), words).to_have_text(re.compile(f"^{count} sample"))


def test_users_text_stays_text_and_extreme_values_are_drawn(page, site):
    name = '<img src=x onerror="document.title=1">&amp;'
    post_scores(site, name, [(name, "a", 0, {name: 1.7e308}), (name, "b", 1, {name: 0})])
    options = {"prompt": name, "reference": name, "subset": name, "capture": True, "repeat": 0}
    send(site, name, name, name, {"say": name}, **options)
    reply = page.goto(f"{site.url}/ui#{urlencode({'run': name, 'field': name})}")
    assert "default-src 'none'" in reply.headers["content-security-policy"]
    for place in ("#title", "#runs", "#warnings", "#results", "#field", "#repeats", "#models-0"):
        expect(page.locator(place)).to_contain_text(name)
    expect(page.locator("img")).to_have_count(0)
    page.get_by_role("link", name="Samples", exact=True).click()
    page.locator("#rows tbody").get_by_role("link", name=name).click()
    for place in ("#task", ".prompt", ".answer"):
        expect(page.locator(place)).to_contain_text(name)
    expect(page.locator("img")).to_have_count(0)


def test_the_table_takes_one_step_and_two_steps_of_a_model_are_compared(page, site):
    rows = [
        {"model": "m", "task": f"t{n}", "step": step, "reward": int(n < right)}
        for step, right in {0: 1, 5: 2, 10: 3}.items()
        for n in range(4)
    ]
    site.http.post("/scores?run=stepped", json=rows).raise_for_status()
    page.goto(f"{site.url}/ui#run=stepped")
    expect(page.locator("#results h2")).to_have_text("Results, pooled over steps")
    expect(page.locator("#comparison .chart")).to_contain_text("m at step 10 minus m at step 0")
    expect(page.locator("#comparison .headline")).to_contain_text("+0.5")
    page.locator("#comparison").get_by_role("link", name="t1").click()
    expect(page.locator(".answer h2")).to_contain_text(["step 10", "step 0"])
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#task")).to_have_text("t2")
    page.get_by_role("link", name="List").click()
    page.locator("#other_step").select_option("5")
    expect(page.locator("#comparison .headline")).to_contain_text("+0.25")

    page.goto(f"{site.url}/ui#run=stepped")
    page.locator("#step").select_option("0")
    expect(page.locator("#results h2")).to_have_text("Results at step 0")
    expect(values(page)).to_contain_text(["0.25"])
    values(page).click()
    expect(page.locator("#samples h2")).to_have_text("4 samples")


def test_a_cell_with_only_failures_leads_to_them_and_notes_name_their_model(page, site):
    for subset, text in {"en": "a blue jay", "zh": "我们去公园"}.items():
        for model in ("up", "down"):
            fails = (model, subset) == ("down", "zh")
            orders = {"status": 500, "code": "crashed"} if fails else {"say": text}
            for task in ("t0", "t1"):
                send(site, "dead", model, task, orders, reference=text, subset=subset)
    row = site.http.get("/stats/table?run=dead").json()["rows"][1]
    assert (row["model"], row["cells"][1], row["failed"][:2]) == ("down", None, [0, 2])
    page.goto(f"{site.url}/ui#run=dead")
    expect(page.locator("#errors")).to_contain_text("Errors by cause, in words or characters")
    expect(page.locator("#errors")).to_contain_text("2 samples of down have no errors to count")
    page.locator("#results").get_by_role("link", name="2 refused or failed").first.click()
    expect(page.locator("#samples h2")).to_have_text("2 samples")
