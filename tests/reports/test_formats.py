"""The table as people get it: in each format, and with the losses under perturbation."""

import csv
import io
import itertools
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from earpiece.reports.formats import render
from earpiece.reports.wording import visible
from tests.reports.desk import request, scored
from tests.reports.test_table import rewards, said, table
from tests.support.shared import missing

SAID = "they said that the train would leave before ten today"
NAMES = [
    r"a_b & 100% #1 $x$ {y} ~^ \input{z} ^^M",
    '[x](y) | **b** `c` <i>d</i> &amp; "e" -- !`',
    "*star",
    "=1+1",
    "\x1b[2Jred\nline\u202e",
    "语音 Шёпот 🙂 ąđþ«",
    "".join(map(chr, range(0xC0, 0x180))),
]


def heard(model, errors, subset=None, **fields):
    """A sample for each number of `errors`, in a reference of ten words."""
    replies = (" ".join(["x"] * count + SAID.split()[count:]) for count in errors)
    return [
        said(f"t{n}", SAID, reply, model=model, subset=subset, **fields)
        for n, reply in enumerate(replies)
    ]


@pytest.fixture
async def three_models(desk):
    for subset, more in (("dev", 0), ("test", 1)):
        for model, errors in (("best", [0, 2]), ("close", [2, 1, 0, 2]), ("worst", [4, 6])):
            await desk.write(*heard(model, [n + more for n in errors * 6][:12], subset))
    return table(desk)


@pytest.fixture
async def odd_names(desk):
    for name in NAMES:
        for subset in NAMES[:2]:
            await desk.post(rewards(name, [-1, 0, 1], subset, name=NAMES[0]))
    return table(desk)


class Cells(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.rows, self.tags, self.in_cell = [], set(), False
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        if self.in_cell:
            self.rows[-1][-1] += data


@pytest.mark.parametrize(
    ("form", "bold"),
    [
        ("table", r"([\d.]+)\* "),
        ("markdown", r"\*\*([\d.]+)\*\*"),
        ("latex", r"\\textbf\{([\d.]+)\}"),
        ("html", r"<b>([\d.]+)</b>"),
    ],
)
def test_rates_are_in_percent_and_bold_unless_clearly_worse(three_models, form, bold):
    text = render(three_models, form)
    assert re.findall(bold, text) == ["10.00", "20.00", "15.00", "12.50", "22.50", "17.50"]
    average = three_models["rows"][2]["cells"][2]
    ends = f"[{100 * average['ci_low_95']:.2f}, {100 * average['ci_high_95']:.2f}]"
    assert re.search(rf"55\.00\D+{re.escape(ends)}", text)
    assert "lower is better" in text


def test_csv_has_a_line_for_each_cell(three_models):
    rows = list(csv.DictReader(io.StringIO(render(three_models, "csv"))))
    assert [(row["subset"], float(row["value"]), row["top"]) for row in rows[6:]] == [
        ("dev", 0.5, "False"),
        ("test", 0.6, "False"),
        ("average", pytest.approx(0.55), "False"),
    ]


def test_a_narrow_terminal_gets_the_columns_in_blocks(three_models):
    lines = [one for one in render(three_models, "table", width=60).split("\n") if "[" in one]
    assert (len(lines), max(map(cell_len, lines)) <= 60) == (6, True)
    assert "\x1b[1m10.00" in render(three_models, "table", ansi=True)


async def test_only_a_share_is_written_in_percent(desk):
    scores = {"accuracy": 1, "exact_match": 80, "reward": 1, "der": {"errors": 1, "of": 4}}
    await desk.post([scored(**scores)])
    found = {one["name"] for one in desk.stats()["fields"] if one.get("percent")}
    assert found == {"accuracy", "der", "corpus_der"}


@pytest.mark.parametrize("form", ["table", "markdown", "latex", "html", "csv"])
async def test_a_model_that_lacks_samples_is_marked(desk, form):
    await desk.write(*heard("a", [1] * 4), *heard("b", [1] * 3))
    await desk.write(request("t3", model="b", outcome="failed"))
    assert "incomplete, some samples failed" in render(table(desk), form)


def test_nothing_is_bold_in_a_score_of_unknown_direction(odd_names):
    assert "<b>" not in render(odd_names, "html")


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_names_stay_text_in_a_page(odd_names, form):
    page = render(odd_names, form)
    found = Cells(MarkdownIt().enable("table").render(page) if form == "markdown" else page)
    assert {row[0] for row in found.rows[1:]} == set(map(visible, NAMES))
    assert found.rows[0] == ["Model", *sorted(NAMES[:2]), "average"]
    assert not found.tags & {"a", "i", "strong", "em", "code"}


def test_names_stay_text_in_a_terminal_and_a_spreadsheet(odd_names):
    text = render(odd_names, "table", ansi=True)
    assert not {"\x1b", "\u202e"} & set(text)
    assert len({cell_len(line) for line in text.split("\n") if line.endswith("]")}) == 1
    assert '"\'=1+1",' in render(odd_names, "csv")


def compiled(tables, folder):
    """What pdfLaTeX says of them."""
    program = shutil.which("pdflatex") or missing("no pdflatex: install texlive-latex-recommended")
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (folder / "t.tex").write_text(f"{start}\n{tables}\\end{{document}}\n", "utf-8")
    command = [program, "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "t.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize("subsets", [1, 2, 4, 10])
async def test_latex_fits_the_page(desk, tmp_path, subsets):
    noisy = {"changes": ("perturbed:noise",), "run": "r-noise-10"}
    for model, subset in itertools.product(("whisper-large-v3", "tiny"), range(subsets)):
        await desk.write(*heard(model, [3, 4, 5], f"set-{subset}"))
        await desk.write(*heard(model, [9, 1, 7], f"set-{subset}", **noisy))
    text = render(table(desk), "latex")
    assert "Overfull" not in compiled(text, tmp_path)
    assert text.count(r"\textbf{40.00}") == 2 * (subsets + (subsets > 1))


def test_latex_compiles_whatever_the_names(odd_names, tmp_path):
    compiled(tables := render(odd_names, "latex"), tmp_path)
    assert r"a\_b \& 100\% \#1 \$x\$ \{y\} \textasciitilde{}" in tables
    assert r"\unicodetext{语音}{(U+8BED U+97F3)}" in tables


async def test_each_perturbation_has_its_paired_loss(desk):
    clean, noisy = [0, 5, 1, 7, 2, 0, 3, 6], [1, 7, 2, 9, 3, 2, 4, 8]
    for subset in ("dev", "test"):
        await desk.write(*heard("m", clean, subset))
        changed = {"changes": ("perturbed:noise",), "perturb": "noise:10", "run": "r-noise-10"}
        await desk.write(*heard("m", noisy if subset == "dev" else clean, subset, **changed))
    await desk.write(*heard("m", noisy, "dev", run="r-phone"))  # a run that only has such a name
    found = table(desk)
    dev, test, average = found["perturbations"]
    paired = desk.compare("m", "m", "corpus_wer_whisper", "r-noise-10", "dev")
    assert (dev["perturb"], dev["run"], dev["tasks"]) == ("noise:10", "r-noise-10", 8)
    assert (dev["clean_value"], dev["value"]) == pytest.approx((0.3, 0.45))
    assert dev["ci_low_95"] == pytest.approx(-paired["ci_high_95"])
    assert (dev["clear"], test["clear"], test["difference"]) == (True, False, 0)
    assert (average["subset"], average["difference"]) == ("average", pytest.approx(0.075))
    assert "45.00  (+15.00 [" in render(found, "table")


async def test_a_loss_rests_on_the_tasks_of_its_clean_figure(desk):
    changed = {"changes": ("perturbed:phone",), "run": "r-phone"}
    await desk.write(*heard("m", [1, 2, 3, 9]), *heard("other", [2, 2, 2]))
    await desk.write(*heard("m", [1, 2, 3, 9], **changed), *heard("other", [2, 2, 2], **changed))
    found = table(desk)
    cells = {row["model"]: row["cells"][0] for row in found["rows"]}
    for loss in found["perturbations"]:
        assert loss["tasks"] == cells[loss["model"]]["tasks"] == 3
        assert (loss["value"], loss["clean_value"]) == pytest.approx((0.2, 0.2))
    assert len(found["perturbations"]) == 2
    assert "this rests on" not in render(found, "table")


@pytest.mark.parametrize("form", ["table", "markdown", "latex", "html"])
async def test_a_loss_on_fewer_tasks_says_how_many(desk, form):
    await desk.write(*heard("m", [1, 2, 9]))
    await desk.write(*heard("m", [2, 3], changes=("perturbed:phone",), run="r-phone"))
    assert "rests on 2 of the 3 tasks, whose clean figure is 15.00" in render(table(desk), form)


async def test_a_perturbed_run_that_lacks_a_subset_has_no_average(desk):
    changed = {"changes": ("perturbed:phone",), "run": "r-phone"}
    await desk.write(*heard("m", [1, 2], "dev"), *heard("m", [1, 2], "test"))
    await desk.write(*heard("m", [2, 3], "dev", **changed))
    await desk.write(request("t0", subset="test", outcome="failed", **changed))
    found = table(desk)
    assert [loss["subset"] for loss in found["perturbations"]] == ["dev"]
    assert found["warnings"] == ["m is incomplete in r-phone: it lacks 1 sample"]


@pytest.mark.parametrize("form", ["table", "markdown", "latex", "html"])
async def test_a_run_with_no_scores_says_so(desk, form):
    await desk.write(request())
    assert "The run has no scores." in render(table(desk), form)
