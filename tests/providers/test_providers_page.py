import re

import yaml

from earpiece.providers.catalog import load_providers
from earpiece.providers.schema import AudioEntry, Case, Entry, RouteEntry, ValueRule
from scripts.provider_table import PAGE, refreshed

TEXT = PAGE.read_text("utf-8")


def test_the_tables_are_current():
    assert refreshed(TEXT) == TEXT, "run python -m scripts.provider_table"
    assert refreshed(TEXT.replace("| `groq` |", "| `stale` |")) == TEXT


def test_every_key_of_an_entry_is_described():
    sections = (Entry, RouteEntry, Case, AudioEntry, ValueRule)
    keys = {key for section in sections for key in section.model_fields} - {"enabled"}
    assert keys <= set(re.findall(r"`(\w+)`", TEXT))


def test_the_examples_are_valid_entries():
    examples = [yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", TEXT, re.S)]
    entries = [example["providers"] for example in examples if "providers" in example]
    assert entries
    for user in entries:
        assert user.keys() <= load_providers(user).keys()
