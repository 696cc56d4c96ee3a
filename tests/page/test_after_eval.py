"""What the page shows after `earpiece eval` or `earpiece import`, in a real browser."""

import json
import re
import shlex

import pytest
from aiohttp import web
from playwright.sync_api import expect

from tests.support.gateway import free_port
from tests.support.harness_output import inspect_sample, write_inspect_log
from tests.support.scripted_runs import send
from tests.support.upstream import completion

COMPLAINTS = {"long": "The clip is too long.", "rude": "The prompt was blocked."}


def model(call):
    if call.json["model"] == "fair":
        return completion("VERDICT: correct")
    asked = json.dumps(call.json["messages"][-1]["content"])
    for word, message in COMPLAINTS.items():
        if f"Is it {word}?" in asked:
            error = {"message": message, "type": "BadRequestError"}
            return web.json_response({"error": error}, status=400)
    return completion("A trumpet.")


@pytest.fixture
def upstream(make_upstream):
    return make_upstream(model)


def finished(process):
    return "".join(process.communicate(timeout=300))


def open_printed(page, spawn, printed):
    viewer = spawn(*shlex.split(re.search(r"earpiece (ui .*)", printed)[1]), "--port", free_port())
    page.goto(re.search(r"http://\S+", viewer.stdout.readline())[0])
    return viewer


def test_the_printed_command_shows_and_plays_every_sample(page, home, spawn, manifest, upstream):
    choices = {
        "question": "What plays?",
        "choices": ["A violin", "A trumpet"],
        "answer": "A violin",
    }
    rows = [
        {"id": "choice", **choices},
        {"id": "exact", "question": "Name it.", "answer": "a cornet"},
        *({"id": f"long-{n}", "question": "Is it long?", "answer": "no"} for n in range(2)),
        {"id": "german", "translation": "Ein Horn.", "target_lang": "de"},
        {"id": "rude", "question": "Is it rude?", "answer": "no"},
        {"id": "damaged", "question": "Who?", "answer": "nobody", "audio_filepath": "bad.wav"},
    ]
    (home / "data/bad.wav").write_bytes(b"RIFF, and no audio")
    printed = finished(spawn("eval", manifest(rows), "--model", "m", "--upstream", upstream.url))
    calls = len(upstream.calls)
    viewer = open_printed(page, spawn, printed)

    expect(page.locator("#failures .card-head")).to_contain_text("4 of 7 samples")
    for message, count in zip(COMPLAINTS.values(), "21", strict=True):
        group = page.locator("#failures tr", has_text=message)
        expect(group.locator("td.number")).to_have_text(count)
    expect(page.locator("#failures tbody tr")).to_have_count(3)

    page.get_by_role("link", name="Samples", exact=True).click()
    page.get_by_label("Sort").select_option("task")
    expect(page.locator("th[aria-sort]")).to_have_text("Task")
    page.get_by_role("link", name="choice", exact=True).click()
    expect(page.locator("audio")).to_have_js_property("duration", 1)
    expect(page.locator(".wave path")).to_be_attached()
    shown = [
        ("What plays?", "A violin", "A trumpet."),
        ("Who?", "nobody", "Error"),
        ("Name it.", "a cornet", "A trumpet."),
        ("Translate", "Ein Horn.", "A trumpet."),
        ("Is it long?", "no", COMPLAINTS["long"]),
    ]
    for question, right, answer in shown:
        expect(page.locator(".prompt")).to_contain_text(question)
        expect(page.locator(".reference")).to_contain_text(right)
        expect(page.locator(".answer")).to_contain_text(answer)
        page.get_by_role("link", name="Next").click()
    assert len(upstream.calls) == calls
    clip = (home / "data/clip.wav").read_bytes()
    assert [p.name for p in home.rglob("*") if p.is_file() and clip in p.read_bytes()] == [
        "clip.wav"
    ]

    page.get_by_role("button", name="Delete run").click()
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.locator("#empty")).to_be_visible()
    viewer.terminate()
    assert viewer.wait(60) == 0


def test_a_shared_gateway_keeps_nothing_and_gives_the_command(page, site, spawn, manifest):
    data = manifest([{"id": "secret", "text": "private words"}])
    finished(spawn("eval", data, "--model", "m", "--gateway", site.url, "--run", "shared"))
    page.goto(f"{site.url}/ui#run=shared&view=samples")
    page.get_by_role("link", name="secret").click()
    expect(page.locator(".answer .command code")).to_have_text(re.compile("^earpiece "))
    assert not re.search("`|private words", page.locator("#view").inner_text())

    finished(spawn(*shlex.split(page.locator(".answer .command code").inner_text())[1:]))
    page.goto(f"{site.url}/ui#run=shared-captured&view=sample&task=secret")
    expect(page.locator(".reference")).to_have_text("private words")
    expect(page.locator("audio")).to_have_js_property("duration", 1)


def test_a_judged_run_shows_the_verdict_beside_the_answer(page, spawn, manifest, upstream):
    data = manifest([{"id": "horn", "question": "What plays?", "answer": "a horn"}])
    flags = ["--model", "m", "--judge", "fair", "--upstream", upstream.url]
    open_printed(page, spawn, finished(spawn("eval", data, *flags)))
    expect(page.locator("#results .model")).to_have_text(["m"])
    page.locator("#results").get_by_role("link", name="100.0%").click()
    page.get_by_role("link", name="horn").click()
    expect(page.locator(".reference")).to_have_text("a horn")
    expect(page.locator(".reply")).to_have_text("A trumpet.")
    expect(page.locator(".scores")).to_contain_text(re.compile(r"judge\D*100.0%", re.I))


def test_an_imported_run_has_the_harnesses_scores_and_names(page, site, home, spawn):
    rows = []
    for task, verdict in enumerate("CCI"):
        send(site, "imported", task=None, prompt=f"Question {task}", orders={"say": f"No {task}"})
        rows.append(inspect_sample(f"quiz-{task}", 1, verdict, f"Question {task}", f"No {task}"))
    log = write_inspect_log(home / "log.json", rows)
    finished(spawn("import", log, "--run", "imported", "--gateway", site.url))
    page.goto(f"{site.url}/ui#run=imported")
    expect(page.locator("#results .value")).to_have_text(re.compile(r"66\.7%|0\.667"))
    page.locator("#results .cell").click()
    expect(page.locator("#rows td:first-child a").first).to_contain_text("quiz-2")
