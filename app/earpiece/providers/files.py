"""Reads the YAML files that ship with this package."""

from pathlib import Path
from typing import Any

import yaml

FOLDER = Path(__file__).parent

# The loader in C is ten times as fast, which shows in the gateway's start-up time.
_Loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


def read_yaml(path: Path) -> Any:
    return yaml.load(path.read_bytes(), _Loader)
