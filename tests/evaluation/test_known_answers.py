"""Models of known quality get their true figures, in their true order, on every surface."""

import base64
import csv
import io
import itertools
import json
import random
import re
from statistics import fmean
from typing import NamedTuple

import pytest
from sacrebleu import BLEU

from tests.support import simulated
from tests.support.datasets import cell, jsonl, parquet, write
from tests.support.simulated import HARD, MISHEARD, MODELS, SIZE, TRICKY, WORDS, spoken, written

QUESTION = "Which word is said last?"
FLAWLESS = {"perfect", "reasoning", "wordy"}


class Clip(NamedTuple):
    name: str
    places: list[int]  # of its words, in any language's vocabulary
    seconds: float

    def audio(self, language):
        return simulated.recording(spoken(language, self.places), self.seconds)


def _clips():
    """Ten short clips and two long ones. Two end in the tricky word, and six are hard."""
    chance, clips = random.Random(19), []
    for number in range(12):
        is_long = number in (0, 11)
        places = chance.sample(range(HARD + 1, SIZE), 9 if is_long else chance.randint(4, 6))
        if number < 2:
            places[-1] = TRICKY
        if number >= 7 or number == 1:
            places[1] = HARD
        clips.append(Clip(str(number), places, 34 if is_long else len(places) / 2))
    return clips


CLIPS = _clips()


def understood(model, clip):
    """The places of the words that the model gives for the whole clip."""
    if model == "quitter" and HARD in clip.places:
        return []
    return simulated.understood(model, clip.places)


def true_error_rate(model, clips):
    right = sum(len(set(understood(model, clip)) & set(clip.places)) for clip in clips)
    return 1 - right / sum(len(clip.places) for clip in clips)


def true_accuracy(model, clips):
    return fmean(understood(model, clip)[-1:] == clip.places[-1:] for clip in clips)


def true_bleu(model, clips):
    replies = [" ".join(map(str, understood(model, clip))) for clip in clips]
    references = [" ".join(map(str, clip.places)) for clip in clips]
    return BLEU(tokenize="none").corpus_score(replies, [references]).score


def transcription(clip, language):
    return {"text": written(spoken(language, clip.places))}


def question(clip, language):
    return {"question": QUESTION, "answer": written(spoken(language, clip.places[-1:]))}


def multiple_choice(clip, language):
    spare = [place for place in (3, 4, 5) if place != clip.places[-1]][:2]
    places = random.Random(clip.name).sample([clip.places[-1], MISHEARD, *spare], 4)
    return question(clip, language) | {"choices": [WORDS[n] for n in spoken(language, places)]}


def translation_into(target):
    return lambda clip, language: {
        "prompt": f"Translate the audio into {target}.",
        "translation": written(spoken(target, clip.places)),
    }


def _rows(language, task):
    write({f"{language}/{clip.name}.wav": clip.audio(language) for clip in CLIPS})
    return [{"id": c.name, "audio": f"{c.name}.wav", **task(c, language)} for c in CLIPS]


def manifest(language, task):
    write({f"{language}/{language}.jsonl": jsonl(*_rows(language, task))})
    return f"{language}/{language}.jsonl"


def mixture(languages, task):
    """One data set, whose rows take turns among languages written as A+B."""
    rows = []
    for clip, language in zip(CLIPS, itertools.cycle(languages.split("+")), strict=False):
        write({f"{clip.name}.wav": clip.audio(language)})
        rows.append({"audio": f"{clip.name}.wav", **task(clip, language)})
    write({"mixture.json": json.dumps(rows)})
    return "mixture.json"


def spreadsheet(language, task):
    rows, out = _rows(language, task), io.StringIO()
    csv.writer(out, delimiter=";").writerows([map(str.title, rows[0]), *map(dict.values, rows)])
    write({f"{language}/sheet.csv": out.getvalue().encode("utf-8-sig")})
    return f"{language}/sheet.csv"


def shard(language, task):
    rows = [{"audio": cell(clip.audio(language)), **task(clip, language)} for clip in CLIPS]
    write({f"{language}.parquet": parquet(rows)})
    return f"{language}.parquet"


def folder(language, task):
    write({f"{language}/{row['id']}.txt": row["text"] for row in _rows(language, task)})
    return language


def kaldi(language, task):
    rows = _rows(language, task)
    for name, column in {"wav.scp": "audio", "text": "text"}.items():
        write({f"{language}/{name}": "".join(f"{row['id']} {row[column]}\n" for row in rows)})
    return language


def ranking_in(text):
    """The models and their figures under the title "Ranking", in a table or in Markdown."""
    lines = re.search(r"Ranking.*\n\n?((?:.+\n)+)", text)[1].splitlines()
    found = (re.search(rf"\b({'|'.join(MODELS)}|unlucky)[ |]+([\d.]+)", line) for line in lines)
    return [(one[1], float(one[2])) for one in found if one]


def ranking_that_ends(text):
    """The models and their figures in the table that ends `earpiece eval`, column by column."""
    table = text[text.rindex("\nModel ") :]
    scale = 100 if "(%)" in text[: text.rindex("\nModel ")].strip().splitlines()[-1] else 1
    rows = re.findall(rf"^({'|'.join(MODELS)}|unlucky) (.*\])\s*$", table, re.MULTILINE)
    figures = [re.findall(r"([\d.]+)\*? +\[", cells) for _, cells in rows]
    return [
        (model, float(figure) / scale)
        for column in zip(*figures, strict=True)
        for (model, _), figure in zip(rows, column, strict=True)
    ]


def ranking_of(table):
    columns = range(len(table["columns"]))
    return [(row["model"], row["cells"][at]["value"]) for at in columns for row in table["rows"]]


@pytest.fixture
def check(earpiece, gateway, backend):
    """Holds every surface to each model's true figure."""
    backend.answer = simulated.answer

    def get(path, **query):
        return (
            gateway.http.get(path, params={"run": gateway.run, **query}).raise_for_status().json()
        )

    def command(*words):
        status, out, errors = earpiece(*words, "--run", gateway.run, "--gateway", gateway.url)
        assert status == 0, errors
        return out

    def check(truth, *, lower_is_better, endings=()):
        stats = get("/stats", shared=True)
        field, sign = stats["headline"], 1 if lower_is_better else -1
        key = field if field.startswith("corpus_") else f"mean_across_tasks/{field}"
        figures = {entry["agent_ref"]["name"]: entry[key] for entry in stats["agent_metrics"]}
        assert figures == pytest.approx(truth)
        rows = csv.DictReader(io.StringIO(command("stats", "--format=csv")))
        figures = {row["model"]: float(row["mean"]) for row in rows if row["field"] == field}
        assert figures == pytest.approx(truth)

        printed = [command("stats", f"--format={form}") for form in ("table", "markdown")]
        tables = [get("/stats/table"), json.loads(command("stats", "--format=json"))["table"]]
        rankings = [*map(ranking_of, tables), *map(ranking_in, printed)]
        for ranking in [*rankings, *map(ranking_that_ends, endings)]:
            assert [figure for _, figure in ranking] == pytest.approx(
                [truth[model] for model, _ in ranking], rel=1e-3, abs=1e-4
            )
            order = [sign * round(truth[model], 9) for model, _ in ranking[: len(truth)]]
            assert order == sorted(sign * round(figure, 9) for figure in truth.values())
        assert all(cell["top"] for cell in tables[0]["rows"][0]["cells"])

        worst = "unlucky" if "unlucky" in truth else "quitter"
        found = get("/stats/compare", model="perfect", other_model=worst)
        gap = truth["perfect"] - truth[worst]
        assert (found["field"], found["difference"]) == (field, pytest.approx(gap))
        assert found["ci_low_95"] < gap < found["ci_high_95"]
        words = ["compare", "--model=perfect", f"--model={worst}"]
        assert json.loads(command(*words, "--format=json")) == found
        (row,) = csv.DictReader(io.StringIO(command(*words, "--format=csv")))
        assert (row["field"], float(row["difference"])) == (field, pytest.approx(gap))
        for form in ("table", "markdown"):
            assert found["verdict"] in command(*words, f"--format={form}").replace("\\", "")

    return check


@pytest.fixture
def evaluate(earpiece, gateway, check):
    """Returns what `earpiece eval` ends with."""

    def evaluate(*words, models=MODELS):
        flags = [f"--model={model}" for model in models]
        status, out, errors = earpiece(
            "eval", *words, *flags, "--run", gateway.run, "--gateway", gateway.url
        )
        assert status == 1, errors  # for the hard clips
        assert not re.search(rf"\(({'|'.join(FLAWLESS)}|careless|deaf), repeat", errors), errors
        return out

    return evaluate


@pytest.mark.parametrize(
    ("layout", "languages", "task", "flags", "true_figure", "best"),
    [
        (manifest, "English", transcription, "--repeats=2", true_error_rate, 0),
        (spreadsheet, "Vietnamese", transcription, "", true_error_rate, 0),
        (kaldi, "Hindi", transcription, "", true_error_rate, 0),
        (folder, "Chinese", transcription, "", true_error_rate, 0),
        (manifest, "German Chinese", transcription, "", true_error_rate, 0),
        (mixture, "Vietnamese+English+Chinese", transcription, "", true_error_rate, 0),
        (shard, "English", multiple_choice, "", true_accuracy, 1),
        (manifest, "Hindi", multiple_choice, "", true_accuracy, 1),
        (spreadsheet, "German", question, "", true_accuracy, 1),
        (manifest, "Chinese", question, "--judge=judge", true_accuracy, 1),
        (shard, "English", translation_into("Chinese"), "", true_bleu, 100),
        (spreadsheet, "Hindi", translation_into("German"), "--language=de", true_bleu, 100),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_each_model_gets_its_true_figure(
    evaluate, check, layout, languages, task, flags, true_figure, best
):
    truth = {model: true_figure(model, CLIPS) for model in MODELS}
    assert {model for model in MODELS if truth[model] == pytest.approx(best)} == FLAWLESS
    ending = evaluate(*(layout(language, task) for language in languages.split()), *flags.split())
    check(truth, lower_is_better=best == 0, endings=[ending])


@pytest.mark.parametrize(
    ("task", "true_figure"), [(transcription, true_error_rate), (question, true_accuracy)]
)
def test_an_outage_on_hard_clips_neither_helps_nor_harms(evaluate, check, task, true_figure):
    models, easy = ["unlucky", "careless", "perfect"], [c for c in CLIPS if HARD not in c.places]
    ending = evaluate(manifest("English", task), models=models)
    truth = {model: true_figure(model, easy) for model in models}
    check(truth, lower_is_better=task is transcription, endings=[ending])


@pytest.mark.parametrize("task", [transcription, question])
def test_each_of_several_choices_counts(gateway, check, task):
    """A trainer asks for four choices. It gives a reference, or posts a reward for each."""
    clips, rewards = [clip for clip in CLIPS if task is question or clip.seconds < 30], []
    for clip in clips:
        row, data = task(clip, "English"), base64.b64encode(clip.audio("English")).decode()
        content = [
            {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}},
            {"type": "text", "text": row.get("question", "Transcribe the audio.")},
        ]
        for model in MODELS:
            reply = gateway.chat(content, model=model, n=4, earpiece={"reference": row.get("text")})
            for choice in reply.json().get("choices", []) if task is question else []:
                named = {"request_id": reply.headers["x-earpiece-request-id"]}
                is_right = choice["message"]["content"].rstrip(".").endswith(row["answer"])
                rewards.append({**named, "choice": choice["index"], "reward": int(is_right)})
    gateway.http.post("/scores", params={"run": gateway.run}, json=rewards).raise_for_status()

    true_figure = true_accuracy if task is question else true_error_rate
    truth = {model: true_figure(model, clips) for model in MODELS}
    truth["careless"] = (truth["careless"] + 3 * truth["perfect"]) / 4
    check(truth, lower_is_better=task is transcription)
