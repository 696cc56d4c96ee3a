import re
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.shared import ROOT

LINES = re.findall(r"^[^#\s].*", (ROOT / "constraints.txt").read_text(), re.MULTILINE)


def test_each_line_is_an_exact_version_with_no_address():
    assert len(LINES) > 20
    assert [line for line in LINES if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/]+)?", line)] == []


def test_every_dependency_is_pinned_within_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    pins = dict(line.split(" ;")[0].split("==") for line in LINES)
    for wanted in map(Requirement, project["dependencies"] + extras):
        pin = pins.get(canonicalize_name(wanted.name))
        assert pin, f"{wanted} has no pin; run the command at the top of constraints.txt"
        assert wanted.specifier.contains(pin), f"{wanted} is pinned at {pin}"
