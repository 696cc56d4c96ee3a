"""The manual is true: its examples run, its settings load, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from earpiece.providers.catalog import load_providers
from earpiece.settings import load_settings
from scripts import settings_reference
from tests.docs.pages import PAGES, TUTORIAL, blocks
from tests.support.audio import speechlike
from tests.support.gateway import clean_environment
from tests.support.shared import ROOT

RUNNERS = {"python": [sys.executable, "-c"], "sh": ["bash", "-euo", "pipefail", "-c"]}


def pages_with(*languages):
    pages = [page for page in PAGES if page != TUTORIAL]  # it has a test of its own
    return [pytest.param(page, id=page.name) for page in pages if blocks(page, *languages)]


@pytest.mark.parametrize("page", pages_with(*RUNNERS))
def test_the_examples_run(page, serve, upstream, tmp_path):
    gateway = serve(upstream=upstream.url)
    gateway.chat()
    (tmp_path / "clip.wav").write_bytes(speechlike(5))
    env = clean_environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for language, code in blocks(page, *RUNNERS):
        command = [*RUNNERS[language], code.replace("http://127.0.0.1:8080", gateway.url)]
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, f"{code}\n{result.stdout}\n{result.stderr}"


@pytest.mark.parametrize("page", pages_with("yaml"))
def test_the_settings_load(page, tmp_path):
    for _, code in blocks(page, "yaml"):
        (tmp_path / "e.yaml").write_text(code, "utf-8")
        settings = load_settings(tmp_path / "e.yaml")
        named = {upstream.provider for upstream in settings.upstreams.values()} - {None}
        assert named <= set(load_providers(settings.providers))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []


def test_the_settings_reference_is_current():
    page = settings_reference.PAGE.read_text("utf-8")
    assert settings_reference.refreshed(page) == page, "run python -m scripts.settings_reference"
