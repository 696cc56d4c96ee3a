"""Draws the summary as one SVG: a panel of bars for each load, on linear scales from zero."""

from html import escape

from benchmarks.peers.contenders import EARPIECE, LITELLM, ROUTER
from benchmarks.peers.loads import START
from benchmarks.peers.report import HEADINGS, title
from benchmarks.support.targets import number

PANELS = {
    "text": "cpu_ms",
    "audio": "cpu_ms",
    "stream": "cpu_ms",
    "crowd": "p99_ms",
    "large": "growth",
    START: "start_s",
}
BARS = {
    EARPIECE: ("Earpiece", "#0969da"),
    ROUTER: ("vllm-router", "#8c959f"),
    LITELLM: ("LiteLLM", "#8c959f"),
}
COLUMNS, WIDTH, HEIGHT, LABEL_WIDTH, BAR_WIDTH, MARGIN = 3, 300, 136, 76, 150, 20


def svg(summary):
    loads = [load for load in PANELS if load in summary]
    panels = [
        f'<g transform="translate({MARGIN + n % COLUMNS * WIDTH} {30 + n // COLUMNS * HEIGHT})">'
        f"{_panel(load, summary[load])}</g>"
        for n, load in enumerate(loads)
    ]
    width, height = MARGIN + COLUMNS * WIDTH, -(-len(loads) // COLUMNS) * HEIGHT + 4
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        ' role="img" font-family="system-ui, sans-serif" font-size="12" fill="#1f2328">'
        "<title>Earpiece, vllm-router and LiteLLM under each load</title>"
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>'
    )
    return "\n".join([head, *panels, "</svg>\n"])


def _panel(load, contenders):
    key = PANELS[load]
    shown = {name: contenders[name] for name in BARS if name in contenders}
    longest = max((figures.get(key, 0) for figures in shown.values()), default=0) or 1
    parts = [
        f'<text font-size="13" font-weight="600">{escape(title(load))}</text>',
        f'<text y="17" fill="#59636e">{HEADINGS[key]}; less is better</text>',
    ]
    for row, (name, figures) in enumerate(shown.items()):
        (label, colour), y = BARS[name], 29 + 22 * row
        length = max(1, round(BAR_WIDTH * figures.get(key, 0) / longest))
        value = number(figures[key]) if key in figures else "failed"
        note = " (errors)" if key in figures and figures.get("errors") else ""
        parts += [
            f'<text y="{y + 12}">{label}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{length}" height="16" fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + length + 5}" y="{y + 12}">{value}{note}</text>',
        ]
    return "".join(parts)
