"""Writes the tables of docs/settings.md from the settings' own definitions."""

import json
import typing
from pathlib import Path

from earpiece.settings import ApiKey, AudioPolicy, ModelSettings, Prices, Settings, UpstreamSettings

PAGE = Path(__file__).resolve().parents[1] / "docs" / "settings.md"
MARK = "<!-- The rest is written by `python -m scripts.settings_reference`. -->\n"
SECTIONS = {
    "At the top": Settings,
    "At the top, on an upstream or on a model": AudioPolicy,
    "On an upstream": UpstreamSettings,
    "On a model": ModelSettings,
    "In a model's `prices`": Prices,
    "On one of `api_keys`": ApiKey,
}


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for inner in typing.get_args(annotation) for choice in choices(inner)]


def row(name, field):
    is_unset = field.default in (None, [], {})
    default = "" if is_unset else f"`{json.dumps(field.default, default=str).strip(chr(34))}`"
    meaning = " ".join(field.description.split())
    if allowed := choices(field.annotation):
        meaning += f" One of {', '.join(f'`{choice}`' for choice in allowed)}."
    return f"| `{name}` | {default} | {meaning} |\n"


def refreshed(page):
    text = page.partition(MARK)[0] + MARK
    for title, section in SECTIONS.items():
        text += f"\n## {title}\n\n| Setting | Default | Meaning |\n|---|---|---|\n"
        for name, field in section.model_fields.items():
            if name in section.__annotations__:  # its own, and not inherited
                text += row(name, field)
    return text


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text("utf-8")), "utf-8")
