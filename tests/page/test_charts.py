"""The summary's charts, in a real browser."""

import re
from xml.etree import ElementTree

from playwright.sync_api import expect

from tests.support.audio import speechlike
from tests.support.chat import audio_part
from tests.support.scripted_runs import post_scores, send

SVG = "{http://www.w3.org/2000/svg}"


def test_the_chart_has_every_model_in_every_data_set_and_the_average(page, site):
    page.goto(f"{site.url}/ui#run=three")
    expect(page.locator("#models-0 .heading")).to_have_text(["Average", "music", "speech"])
    expect(page.locator("#models-0 .name")).to_have_text(["best", "close", "weak"] * 3)
    expect(page.locator("#models-0 .figure")).to_contain_text(["82.5%", "80.0%", "50.0%", "90.0%"])


def test_a_chart_names_the_models_that_it_leaves_out(page, site):
    rows = [("twice", f"t{n}", r, {"reward": n + r}) for n in range(6) for r in range(2)]
    post_scores(site, "uneven", rows + [("once", f"t{n}", 0, {"reward": n}) for n in range(6)])
    page.goto(f"{site.url}/ui#run=uneven")
    expect(page.locator("#repeats .mark")).to_have_count(2)
    expect(page.locator("#repeats .chart")).to_contain_text("Not drawn, for want of a value: once.")
    expect(page.locator("#repeats .key")).to_contain_text(
        "the mean of its repeats has the 95% interval"
    )


def test_each_chart_is_saved_as_an_svg_that_stands_alone(page, site):
    page.emulate_media(color_scheme="dark")
    page.goto(f"{site.url}/ui#run=asr")
    expect(page.locator("#lengths .chart")).to_be_visible()
    cards = page.locator(".card:has(.chart)").all()
    assert len(cards) == 5
    for card in cards:
        with page.expect_download() as saved:
            card.get_by_role("button", name="Save as SVG").click()
        text = saved.value.path().read_text()
        picture = ElementTree.fromstring(text)
        assert picture.find(f"{SVG}title").text == card.locator("h2").inner_text()
        assert picture.find(f"{SVG}rect").get("fill") == "#fff"
        assert not re.search(r"href|var\(|NaN|undefined", text)
        words = list(picture.iter(f"{SVG}text"))
        assert all(one.get("fill") in ("#171a23", "#5c6475") for one in words)
        for model in ("exact", "rough"):
            assert any(model in "".join(one.itertext()) for one in words)


def test_a_printed_legend_keeps_its_colours(page, site):
    page.emulate_media(media="print", color_scheme="dark")
    page.goto(f"{site.url}/ui#run=asr")
    expect(page.locator("#lengths .key")).to_have_text(["exact", "rough"])
    fills = "all => [...new Set(all.map(one => getComputedStyle(one).fill))]"
    keys = page.locator("#lengths .key circle").evaluate_all(fills)
    assert len(keys) == 2
    assert keys == page.locator("#lengths .mark circle").evaluate_all(fills)
    expect(page.locator("#lengths .key text").first).to_have_css("fill", "rgb(23, 26, 35)")


def test_a_point_by_clip_length_leads_to_its_samples(page, site):
    page.goto(f"{site.url}/ui#run=asr")
    page.get_by_role("link", name="rough, 5–10 s, 2 tasks: 50.0%").locator("circle").click()
    expect(page.locator("#rows td:first-child a")).to_have_text(["hill", "hill", "sea", "sea"])


def test_the_curve_over_steps(page, site):
    rows = []
    for step in (0, 10, 30):
        for task in range(4):
            for repeat in range(2):
                sent = send(site, "training", task=f"t{task}", step=step, repeat=repeat)
                rows.append({"request_id": sent, "scores": {"reward": step + task + repeat}})
    site.http.post("/scores?run=training", json=rows).raise_for_status()
    page.goto(f"{site.url}/ui#run=training")
    mean, best = (page.locator("#steps .series").nth(n).locator(".mark") for n in range(2))
    expect(mean).to_contain_text(["step 0: 2 (", "step 10: 12 (", "step 30: 32 ("])
    expect(best).to_contain_text(["best@2: 2.3", "best@2: 12.3", "best@2: 32.3"])
    expect(page.locator("#steps")).to_contain_text("replacement")
    a, b, c = (float(one.get_attribute("cx")) for one in mean.locator("circle").all())
    assert round((c - b) / (b - a), 3) == 2
    mean.nth(1).press("Enter")
    expect(page.locator("#samples h2")).to_have_text("8 samples")


def test_errors_by_cause_and_the_commonest_confusions(page, site):
    options = {"audio": audio_part(speechlike(2)), "reference": "a blue jay", "capture": True}
    orders = [{"say": "a blue day"}] * 2 + [{"say": "a jay"}, {"status": 400, "code": "too_long"}]
    for task, own in enumerate(orders):
        send(site, "causes", task=f"t{task}", orders=own, **options)
    page.goto(f"{site.url}/ui#run=causes")
    expect(page.locator("#errors .part")).to_have_text(["Refused: 3", "Other: 3"])
    expect(page.locator("#errors tbody td")).to_have_text(["m", "2", "4", "0", "12"])
    expect(page.locator("#confusions tbody tr").first.locator("td")).to_have_text(
        ["jay", "day", "2"]
    )
    page.locator("#confusions").get_by_role("link", name="day").click()
    expect(page.locator("#rows td:first-child a")).to_have_text(["t0", "t1"])


def test_the_loss_under_each_perturbation(page, site):
    said = {
        "hardy": (None, "a b c d"),
        "hardy-noise-10": ("noise:10", "a b x x"),
        "hardy-phone": ("phone", "a b c x"),
    }
    for run, (perturb, text) in said.items():
        for task in range(2 if perturb == "noise:10" else 3):
            options = {"reference": "a b c d", **({"perturb": perturb} if perturb else {})}
            send(
                site,
                run,
                task=f"t{task}",
                orders={"say": text},
                audio=audio_part(speechlike(1, task)),
                **options,
            )
    page.goto(f"{site.url}/ui#run=hardy")
    expect(page.locator("#perturbations-0 .heading")).to_have_text(["noise:10", "phone"])
    expect(page.locator("#perturbations-0 .figure")).to_have_text(["+50.0", "+25.0"])
    expect(page.locator("#perturbations-0")).to_contain_text("this rests on 2 of the 3 tasks")
    page.locator("#perturbations-0 .mark").last.click()
    expect(page.locator("#title")).to_have_text("hardy-phone")
    expect(page.locator("#samples h2")).to_have_text("3 samples")
