"""Rewrites the tables in docs/providers.md from the providers' entries.

Run `python -m scripts.provider_table` after a change in app/earpiece/providers/data/.
"""

import re
from pathlib import Path
from typing import get_args

from earpiece.providers.catalog import load_providers
from earpiece.providers.schema import Format
from earpiece.routes import PROVIDER_ROUTES

PAGE = Path(__file__).resolve().parents[1] / "docs/providers.md"


def overview(providers):
    yield "Provider", "Usual URL", "Key variables", "Checked against"
    for p in providers:
        url = code([p.base_url] if p.base_url else p.hosts) or "yours"
        name = f"`{p.name}`" + " (self-hosted)" * p.self_hosted
        yield name, url, code(p.key_variables), f"**{p.tried}**" if p.tried else "documents only"


def chat_audio(providers):
    yield "Provider", "Shape", "Formats sent as they are", "Limits", "URLs"
    for p in providers:
        if audio := usual_rules(p, "chat").audio:
            urls = "yes" if audio.takes_urls else "no"
            yield f"`{p.name}`", f"`{audio.shape}`", formats(audio), limits(audio), urls
        else:
            yield f"`{p.name}`", "none: audio gets 400", "", "", ""


def routes(providers):
    yield "Provider", "Routes besides chat", "Uploads sent as they are", "Upload limits"
    for p in providers:
        served = ", ".join(route for route in PROVIDER_ROUTES[1:] if usual_rules(p, route))
        rules = usual_rules(p, "transcriptions")
        uploads = (formats(rules.audio), limits(rules.audio)) if rules else ("", "")
        yield f"`{p.name}`", served or "none", *uploads


def renames(providers):
    yield "Provider", "Renamed in chat"
    for p in providers:
        if pairs := usual_rules(p, "chat").renames.items():
            yield f"`{p.name}`", ", ".join(f"`{old}` → `{new}`" for old, new in pairs)


def usual_rules(provider, route):
    return provider.rules(route, "", provider.base_url or "")


def formats(audio):
    return " ".join(name for name in get_args(Format) if name in audio.formats)


def limits(audio):
    known = [
        audio.chunk_seconds and f"{audio.chunk_seconds:,.0f} s",
        audio.max_seconds and f"at most {audio.max_seconds:,.0f} s",
        audio.max_bytes and f"{audio.max_bytes / 1e6:.3g} MB a clip",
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
    tables = {table.__name__: table for table in (overview, chat_audio, routes, renames)}
    return re.sub(
        r"(<!-- generated: (\w+) -->\n)(?:\|.*\n)*",
        lambda found: found[1] + markdown(tables[found[2]](providers)),
        page,
    )


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text("utf-8")), "utf-8")
