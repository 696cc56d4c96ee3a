"""What the manual says about the code is true of the code."""

import pkgutil
import re
import tomllib

import pytest

from tests.support.shared import ROOT

TOPS = ("app", "tests")
# As released. The manual may add to them, and none may go.
PUBLIC_NAMES = {
    "earpiece.cli": "main",
    "earpiece.server": "create_app",
    "earpiece.settings": "ApiKey AudioPolicy Cut LongAudio ModelSettings Prices "
    "Settings UpstreamSettings load_settings",
    "earpiece.records": "DEFAULT_RUN FORMAT Entry Outcome Record Score decode_entry encode_entry "
    "new_request_id request_id_prefix",
}


@pytest.mark.parametrize("module", PUBLIC_NAMES)
def test_the_public_names_import(module):
    for name in PUBLIC_NAMES[module].split():
        assert pkgutil.resolve_name(f"{module}:{name}") is not None


def test_the_table_of_layers_is_the_one_that_is_enforced():
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    enforced = [set(re.findall(r"\w+", layer)) for layer in contract["contracts"][0]["layers"]]
    section = (ROOT / "CONTRIBUTING.md").read_text().split("## Layers")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    assert [set(re.findall(r"`(\w+)", row)) for row in rows] == enforced


def test_the_files_that_the_architecture_names_exist():
    page = (ROOT / "docs" / "architecture.md").read_text()
    named = set(re.findall(r"`([\w/]+(?:\.py|/))`", page))
    assert "proxy/pipeline/serve.py" in named
    found = [f"{path}{'/' * path.is_dir()}" for top in TOPS for path in (ROOT / top).rglob("*")]
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in found)] == []
