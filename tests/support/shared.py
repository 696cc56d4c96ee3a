"""Recordings that are not part of the project. Tests that need them skip where they are absent."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("EARPIECE_TEST_DATA", ROOT.parent / "shared"))


def shared(folder):
    """The folder `speech`, `containers` or `vllm`; skips the calling test if it is absent."""
    if not (SHARED / folder).is_dir():
        pytest.skip(f"no '{folder}' recordings; set EARPIECE_TEST_DATA to a folder that has them")
    return SHARED / folder


def missing(reason):
    """Skips for want of a program, except in CI, where that is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
