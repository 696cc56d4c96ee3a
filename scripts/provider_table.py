"""Rewrites the tables in docs/providers.md from the providers' entries.

Run `python -m scripts.provider_table` after a change in app/earpiece/providers/data/.
"""

import re
from pathlib import Path
from typing import get_args

from earpiece.providers.catalog import load_providers
from earpiece.providers.schema import Format

PAGE = Path(__file__).resolve().parents[1] / "docs/providers.md"


def overview(providers):
    yield "Provider", "Default URL", "Key variables"
    for p in providers:
        name = f"`{p.name}` (self-hosted)" if p.self_hosted else f"`{p.name}`"
        yield name, f"`{p.base_url}`" if p.base_url else "none", code(p.key_variables)


def tried(providers):
    yield "Provider", "Server"
    yield from ((f"`{p.name}`", p.tried) for p in providers if p.tried)


def chat_audio(providers):
    yield "In chat", "Formats", "Limits", "Sent as"
    for p in providers:
        if audio := usual_rules(p, "chat").audio:
            yield f"`{p.name}`", formats(audio), limits(audio), f"`{audio.shape}`"


def uploads(providers):
    yield "In uploads", "Formats", "Limits", "Other audio routes"
    for p in providers:
        if rules := usual_rules(p, "transcriptions"):
            others = [route for route in ("translations", "speech") if usual_rules(p, route)]
            yield f"`{p.name}`", formats(rules.audio), limits(rules.audio), ", ".join(others)


def usual_rules(provider, route):
    return provider.rules(route, "", provider.base_url or "")


def formats(audio):
    return " ".join(name for name in get_args(Format) if name in audio.formats)


def limits(audio):
    known = [
        audio.chunk_seconds and f"{audio.chunk_seconds:,.0f} s",
        audio.max_seconds and f"at most {audio.max_seconds:,.0f} s",
        audio.max_bytes and f"{audio.max_bytes / 1e6:.3g} MB",
        audio.max_request_bytes and f"{audio.max_request_bytes / 1e6:.3g} MB a request",
        audio.max_clips and f"{audio.max_clips} clip",
        audio.roles and f"{' or '.join(sorted(audio.roles))} messages",
        audio.sample_rate and f"{audio.sample_rate // 1000} kHz mono",
    ]
    return ", ".join(filter(None, known)) or "none known"


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def markdown(rows):
    head, *body = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body))


def refreshed(page):
    providers = sorted(load_providers({}).values(), key=lambda p: (not p.self_hosted, p.name))
    tables = {table.__name__: table for table in (overview, tried, chat_audio, uploads)}
    return re.sub(
        r"(<!-- generated: (\w+) -->\n)(?:\|.*\n)*",
        lambda found: found[1] + markdown(tables[found[2]](providers)),
        page,
    )


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text("utf-8")), "utf-8")
