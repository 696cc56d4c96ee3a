"""The summary, in a real browser."""

import re
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.audio import speechlike
from tests.support.chat import audio_part
from tests.support.scripted_runs import post_scores, send

REGULAR = (Path(__file__).parents[1] / "data" / "stats" / "regular.input.jsonl").read_bytes()
CHECKPOINT = "/mnt/checkpoints/qwen2-audio-7b-instruct-sft/global_step_{}"


def rewards(model, values, repeats=1, first=0):
    tasks = enumerate(values, first)
    return [(model, f"t{n}", r, {"reward": value}) for n, value in tasks for r in range(repeats)]


def test_two_models_side_by_side(page, site):
    site.http.post("/scores?run=two", content=REGULAR).raise_for_status()
    page.goto(f"{site.url}/ui#run=two")
    expect(page.locator("#models .label")).to_have_text(["model-a", "model-b"])
    (cell,) = site.http.get("/stats/table?run=two").json()["rows"][1]["cells"]
    gap = site.http.get("/stats/compare?run=two&model=model-a&other_model=model-b").json()
    own, paired = (f"{one['ci_low_95']:.3f} to {one['ci_high_95']:.3f}" for one in (cell, gap))
    expect(page.locator("#models .row").nth(1)).to_contain_text(f"0.550{own}")
    figure = f"+0.160 {paired}, over 25 tasks".replace("-", "\N{MINUS SIGN}")
    expect(page.locator("#comparison .figure")).to_have_text(figure)
    expect(page.locator("#repeats .interval")).to_have_count(2 * 4)
    expect(page.locator("#repeats h2")).to_contain_text("reward")
    page.locator("#model").select_option("model-b")
    page.locator("#other").select_option("model-a")
    expect(page.locator("#comparison")).to_contain_text("between model-b and model-a")
    page.locator("#other").select_option("")
    expect(page.locator("#repeats .interval")).to_have_count(4)


def test_it_leads_with_the_papers_error_rate_and_splits_it(page, site):
    page.goto(f"{site.url}/ui#run=asr")
    expect(page.locator("#models h2")).to_have_text(
        "Models by corpus_wer_whisper, averaged over subsets, lowest first"
    )
    expect(page.locator("#models")).to_contain_text("Whisper's normaliser")
    expect(page.locator("#models .value")).to_have_text(["0.000", f"{(2 / 9 + 1 / 2) / 2:.3f}"])
    expect(page.locator("#subsets h3")).to_have_text(["animals", "places"])
    expect(page.locator("#subsets .value")).to_have_text(["0.000", "0.222", "0.000", "0.500"])
    marks = page.locator("#lengths .mark.side-1")
    expect(marks).to_contain_text(
        ["0–2 s, 1 task: 0", "2–5 s, 1 task: 0.5", "5–10 s, 2 tasks: 0.5"]
    )
    marks.last.locator("circle").click()
    expect(page.locator("#rows td:first-child")).to_have_text(["hill", "hill", "sea", "sea"])


def test_failures_lead_to_their_causes_and_samples(page, site):
    page.goto(f"{site.url}/ui#run=asr")
    expect(page.locator("#failures tbody tr")).to_have_text(
        ["400 too_longrough3 of 14", "429 slow_downrough2 of 14", "500 crashedrough1 of 14"]
    )
    expect(page.locator("#fates")).to_have_text("Of 22 samples: 16 answered, 3 refused, 3 failed.")
    page.get_by_role("link", name="429 slow_down").click()
    expect(page.locator("#rows td:first-child")).to_have_text(["lost-3", "lost-4"])
    page.get_by_role("link", name="lost-3").click()
    expect(page.locator(".answer")).to_contain_text("Scripted 429.")


def test_every_count_and_warning_leads_to_as_many_samples(page, site):
    send(site, "counts", task="cut", orders={"finish": "length"}, repeat=0)
    send(site, "counts", task="filtered", orders={"finish": "content_filter"}, repeat=0)
    send(site, "counts", task="silent", orders={"say": ""}, repeat=0)
    send(site, "counts", task="lost", orders={"status": 500, "code": "crashed"}, repeat=0)
    send(site, "counts", task="long", audio=audio_part(speechlike(9)), chunk_seconds=5, repeat=0)
    for _ in range(2):
        send(site, "counts", task="twice", repeat=0)
    post_scores(site, "counts", [("m", "stray", 0, {"reward": 1})])
    page.goto(f"{site.url}/ui#run=counts")
    expect(page.locator("#counts a")).to_have_count(7)
    links = page.locator("#counts a, #warnings li:has(a), #changes tbody tr").evaluate_all(
        "items => items.map(item => [item.textContent, (item.querySelector('a') ?? item).href])"
    )
    assert len(links) >= 7 + 6 + 1
    for words, address in links:
        page.goto("about:blank")
        page.goto(address)
        count = re.search(r"\d+", words)[0]
        expect(page.locator("#samples h2"), words).to_have_text(re.compile(f"^{count} sample"))


def test_changes_fallbacks_and_flags_name_their_model(page, site):
    site.chat(model="hosted:gpt", top_k=5, earpiece={"run": "events"}).raise_for_status()
    send(site, "events", "flaky", orders={"status": 503, "code": "down"})
    send(site, "events", orders={"say": "thank you " * 200}, audio=audio_part(speechlike(2)))
    page.goto(f"{site.url}/ui#run=events")
    rows = {"flag: loop": "m", "fallback for flaky": "spare", "dropped:top_k": "hosted:gpt"}
    expected = [f"{what}{model}1 of 1" for what, model in rows.items()]
    expect(page.locator("#changes tbody tr")).to_have_text(expected)
    for what, model in rows.items():
        page.get_by_role("link", name=what).click()
        expect(page.locator("#rows [data-label=Model]")).to_have_text([model])
        page.go_back()


def test_one_mean_is_used_throughout(page, site):
    ragged = rewards("a", [1] * 20, repeats=4) + rewards("a", [0] * 20, first=20)
    post_scores(site, "ragged", ragged + rewards("b", [0.625] * 40))
    page.goto(f"{site.url}/ui#run=ragged")
    expect(page.locator("#models .value")).to_have_text(["0.625", "0.500"])
    expect(page.locator("#comparison .figure")).to_contain_text("+0.125")
    expect(page.locator("#view")).not_to_contain_text("0.800")


def test_a_figure_says_how_many_tasks_it_rests_on(page, site):
    rows = [("m", f"t{n}", 0, {"style": 1, **({"reward": n} if n < 5 else {})}) for n in range(40)]
    post_scores(site, "few", rows)
    page.goto(f"{site.url}/ui#run=few")
    expect(page.locator("#warnings")).to_contain_text("only 5 of the 40 tasks")
    page.get_by_role("link", name="35 unscored").click()
    expect(page.locator("#samples h2")).to_have_text("35 samples")
    post_scores(site, "few", rewards("n", [1] * 40))
    page.go_back()
    expect(page.locator("#models")).to_contain_text("most of the tasks have no score: m")


def test_the_ranking_is_the_gateways_table(page, site):
    rows = rewards("steady", [1] * 20 + [0] * 20) + rewards("quitter", [1] * 19 + [0])
    post_scores(site, "quit", rows + rewards("weak", [0] * 40))
    page.goto(f"{site.url}/ui#run=quit")
    expect(page.locator("#models .label")).to_have_text(["steady", "quitter", "weak"])
    expect(page.locator("#models .value")).to_have_text(["1.000", "0.950", "0.000"])
    expect(page.locator("#models .behind")).to_have_text(["0.000"])
    basis = ["20 tasks", "20 tasks, incomplete", "20 tasks"]
    expect(page.locator("#models .basis")).to_have_text(basis)


def test_each_subset_has_the_measure_of_its_script(page, site):
    texts = {
        "en": ("that is twenty dollars", "That is $20."),
        "zh": ("我们 去 公园", "我们去花园"),
    }
    for subset, (reference, reply) in texts.items():
        send(site, "scripts", task="0", orders={"say": reply}, reference=reference, subset=subset)
    page.goto(f"{site.url}/ui#run=scripts")
    headings = ["corpus_wer_whisper in en", "corpus_cer in zh"]
    expect(page.locator("#models h3")).to_have_text(headings)
    expect(page.locator("#models .value")).to_have_text(["0", "0.200"])
    page.locator("#field").select_option("corpus_cer")
    expect(page.locator("#models h2")).to_contain_text("corpus_cer, averaged over subsets")
    page.goto(f"{site.url}/ui#run=scripts&view=samples")
    page.locator("#rows").get_by_role("link", name="0", exact=True).last.click()
    expect(page.locator(".answer")).to_have_count(1)
    expect(page.locator("#siblings")).to_have_count(0)


def test_other_audio_is_compared_only_if_asked(page, site):
    for run, seconds in {"clean": 1, "noisy": 2}.items():
        audio = audio_part(speechlike(seconds))
        send(site, run, orders={"say": run}, audio=audio, reference="clean", task="t")
    page.goto(f"{site.url}/ui#run=noisy&other_run=clean")
    expect(page.locator("#comparison")).to_contain_text("the audio differs in 1")
    page.get_by_role("link", name="Compare them all the same").click()
    expect(page.locator("#comparison .figure")).to_contain_text("+1")
    expect(page.locator("#differing tbody tr")).to_have_count(1)


@pytest.mark.parametrize("width", [1200, 800, 390])
def test_long_names_differ_and_figures_stay_in_view(page, site, width):
    steps = range(500, 6500, 500)
    rows = [row for s in steps for row in rewards(CHECKPOINT.format(s), [0, s / 7000, 1])]
    post_scores(site, "checkpoints", rows)
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{site.url}/ui#run=checkpoints")
    expect(page.locator("#models .label")).to_have_text([f"…global_step_{s}" for s in steps[::-1]])
    edges = page.locator("#view :is(td, .value, .range, .basis, select, .chart text)").evaluate_all(
        "items => items.map(item => item.getBoundingClientRect().right)"
    )
    assert max(edges) <= width
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    ("a", "b", "values", "ticks"),
    [
        ([150_400] * 2, [120_000] * 2, ["150,400", "120,000"], ["120K", "130K", "140K", "150K"]),
        (
            [5e-6] * 2,
            [3e-6] * 2,
            ["5.00e−6", "3.00e−6"],
            ["3e−6", "3.5e−6", "4e−6", "4.5e−6", "5e−6"],
        ),
        ([100.39, 100.41], [100.1] * 2, ["100.4", "100.1"], ["100.1", "100.2", "100.3", "100.4"]),
    ],
)
def test_digits_show_the_difference(page, site, a, b, values, ticks):
    post_scores(site, run := f"digits-{a[0]}", rewards("a", a) + rewards("b", b))
    page.goto(f"{site.url}/ui#run={run}")
    expect(page.locator("#models .value")).to_have_text(values)
    expect(page.locator("#models .scale text")).to_have_text(ticks)


def test_an_address_names_one_view(page, site):
    post_scores(site, "pinned", [(model, "t", 0, {"style": 1}) for model in ("b", "c")])
    page.goto(f"{site.url}/ui#run=pinned")
    expect(page).to_have_url(re.compile("#run=pinned&field=style&model=b&other=c$"))
    post_scores(site, "pinned", [("a", "t", 0, {"reward": 1, "style": 2})])
    expect(page.locator("#models .label")).to_have_text(["a", "b", "c"])
    assert [page.input_value(f"#{name}") for name in ("field", "model")] == ["style", "b"]

    page.goto(f"{site.url}/ui#run=pinned&field=style&model=gone&other=c")
    expect(page.get_by_role("note")).to_contain_text("no samples of the model “gone”")
    expect(page.locator("#comparison")).to_have_count(0)
    page.goto(f"{site.url}/ui#run=pinned&field=gone")
    expect(page.get_by_role("note")).to_contain_text("no field “gone”")
    page.goto(f"{site.url}/ui#run=gone")
    expect(page.get_by_role("note")).to_contain_text("There is no run called 'gone'")


def test_a_run_with_no_scores_says_so(page, site):
    send(site, "unscored")
    page.goto(f"{site.url}/ui#run=unscored")
    expect(page.get_by_text("This run has no scores yet.")).to_be_visible()
    expect(page.locator("#usage")).to_contain_text("Median latency")


def test_an_ablated_run_is_marked_and_compared_with_the_real_one(page, site):
    labels = {"reference": "the red fox ran home", "ablate": "silence", "repeat": 0}
    send(site, "deaf", "exact", "fox", audio=audio_part(speechlike(1)), **labels)
    for view in ("samples", "summary"):
        page.goto(f"{site.url}/ui#run=deaf&view={view}")
        expect(page.locator("#heading h1")).to_have_text("deafablated: silence")
    page.locator("#other_run").select_option("asr")
    expect(page.locator("#comparison")).to_contain_text("exact in deaf (ablated: silence)")
    page.locator("#differences").get_by_role("link", name="fox").click()
    expect(page.locator(".answer h2")).to_contain_text(["exact in deaf", "exact in asr"])


def test_users_text_stays_text_and_extreme_values_are_drawn(page, site):
    name = '<img src=x onerror="document.title=1">&amp;'
    post_scores(site, name, [(name, "a", 0, {name: 1.7e308}), (name, "b", 1, {name: 0})])
    options = {"prompt": name, "reference": name, "subset": name, "capture": True, "repeat": 0}
    send(site, name, name, name, {"say": name}, **options)
    reply = page.goto(f"{site.url}/ui#{urlencode({'run': name, 'field': name})}")
    assert "default-src 'none'" in reply.headers["content-security-policy"]
    for place in ("#title", "#runs", "#warnings", "#models", "#field", "#repeats", "#subsets"):
        expect(page.locator(place)).to_contain_text(name)
    expect(page.locator("img")).to_have_count(0)
    page.get_by_role("link", name="Samples", exact=True).click()
    page.locator("#rows").get_by_role("link", name=name).click()
    for place in ("#task", ".prompt", ".answer"):
        expect(page.locator(place)).to_contain_text(name)
    expect(page.locator("img")).to_have_count(0)
