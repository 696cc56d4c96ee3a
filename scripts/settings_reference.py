"""Writes the lists of docs/settings.md from the settings' own definitions."""

import ast
import inspect
import json
import typing
from itertools import pairwise
from pathlib import Path

from earpiece.settings import ApiKey, AudioPolicy, ModelSettings, Prices, Settings, UpstreamSettings

PAGE = Path(__file__).resolve().parents[1] / "docs" / "settings.md"
MARK = "<!-- The rest is written by `python -m scripts.settings_reference`. -->\n"
# Each heading stands before the setting that is named here, and holds up to the next one.
HEADINGS = {
    (Settings, "host"): "Server and models",
    (Settings, "api_keys"): "Access",
    (Settings, "audio_root"): "Audio",
    (Settings, "max_body_mb"): "Limits",
    (Settings, "data_dir"): "Storage",
    (Settings, "drain_seconds"): "Shutdown and monitoring",
    (AudioPolicy, "chunk_seconds"): "At the top, on an upstream or on a model",
    (UpstreamSettings, "provider"): "On an upstream",
    (ModelSettings, "upstream"): "On a model",
    (Prices, "input_per_million"): "In a model's `prices`",
    (ApiKey, "key"): "On one of `api_keys`",
}


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for inner in typing.get_args(annotation) for choice in choices(inner)]


def docstrings(section):
    """By the setting that each follows. pydantic would read them again at every start."""
    statements = ast.parse(inspect.getsource(section)).body[0].body
    return {
        setting.target.id: following.value.value
        for setting, following in pairwise(statements)
        if isinstance(setting, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def item(name, field, docstring):
    is_unset = field.default in (None, [], {})
    default = "" if is_unset else f" (`{json.dumps(field.default, default=str).strip(chr(34))}`)"
    meaning = " ".join(docstring.split())
    if allowed := choices(field.annotation):
        meaning += f" Values: {', '.join(f'`{choice}`' for choice in allowed)}."
    return f"- **`{name}`**{default}: {meaning}\n"


def refreshed(page):
    text = page.partition(MARK)[0] + MARK
    for section in dict.fromkeys(section for section, _ in HEADINGS):
        described = docstrings(section)
        for name in section.__annotations__:  # its own settings, and not those that it inherits
            if heading := HEADINGS.get((section, name)):
                text += f"\n## {heading}\n\n"
            text += item(name, section.model_fields[name], described[name])
    return text


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text("utf-8")), "utf-8")
