"""What the manual says about the code is true of the code."""

import pkgutil
import re
import tomllib

import pytest

from tests.support.shared import ROOT

PACKAGE, CODE = ROOT / "app" / "earpiece", (".py", ".js")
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


def missing_paths(page):
    """Each path counts from the package or from the checkout, and must be given whole."""
    named = re.findall(r"`([\w/]+(?:\.py|\.js|\.yaml|/))`", page)
    assert named
    return [
        name
        for name in named
        if "NAME" not in name and not any((top / name).exists() for top in (PACKAGE, ROOT))
    ]


def test_the_files_that_the_architecture_names_exist():
    assert missing_paths((ROOT / "docs" / "architecture.md").read_text()) == []


def test_a_file_that_has_moved_is_noticed():
    assert missing_paths("`cli/serve.py`, `serve.py`, `pipeline/`") == ["serve.py", "pipeline/"]


def test_the_classes_and_functions_that_the_architecture_names_exist():
    page = re.sub(r"```.*?```", "", (ROOT / "docs" / "architecture.md").read_text(), flags=re.S)
    named = re.findall(r"`((?:[A-Z]\w+\.)?_?[A-Za-z]\w*)`", page)
    source = "\n".join(path.read_text() for path in PACKAGE.rglob("*") if path.suffix in CODE)
    defined = set(re.findall(r"(?:class|def|const) (\w+)|^ *(\w+)(?::| =)", source, re.M))
    names = {name for pair in defined for name in pair}
    looks_like_code = [name for name in named if not name.islower() or name.startswith("_")]
    assert looks_like_code
    assert [name for name in looks_like_code if not set(name.split(".")) <= names] == []
