"""The manual's pages, and the blocks of code in them."""

import re

from tests.support.shared import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
CLIENTS = ROOT / "docs" / "clients.md"


def blocks(page, *languages, under=None):
    """Those of the whole page, or of the section with the heading `under`."""
    text = page.read_text("utf-8")
    if under:
        text = text.split(f"\n## {under}\n")[1].split("\n## ")[0]
    found = re.findall(r"^```(\w+)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if language in languages]
