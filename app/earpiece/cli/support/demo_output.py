"""What the demo shows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from earpiece.cli.support import terminal
from earpiece.evaluation.replies import Saved

WIDTH = 96
COLUMNS = {
    "Latency": ("mean/latency_s", "{:z.2f} s"),
    "Chunks": ("mean/chunks", "{:.0f}"),
    "Tokens": ("mean/total_tokens", "{:,.0f}"),
}
NEXT = {
    "earpiece serve --upstream URL": "put the gateway in front of your own model",
    "earpiece eval MANIFEST --model M": "score a data set, with intervals",
}


def print_opening(recording: str, model: str) -> None:
    out = _console()
    out.print("\nEarpiece demo", style="bold cyan")
    story = (
        f"{model} hears only the first 30 seconds of a clip. The openai SDK sends it {recording} "
        "three times through the gateway, which cuts long audio at pauses and joins the answers."
    )
    out.print(terminal.plain(story), end="\n\n")


@contextmanager
def step(doing: str, done: str) -> Iterator[Callable[[str], None]]:
    """A spinner whose text the step can change. In a log, each new text is a line."""
    out, shown = terminal.console(errors=True), {doing}

    def show(text: str) -> None:
        status.update(terminal.plain(text))
        if not out.is_interactive and text not in shown:
            out.print(terminal.plain(f"  {text}"))
        shown.add(text)

    with out.status(doing) as status:
        yield show
    out.print(Text.assemble(("✓ " if out.encoding.startswith("utf") else "+ ", "green"), done))


def print_results(replies: list[Saved], stats: dict[str, Any]) -> None:
    out, [model] = _console(), stats["agent_metrics"]
    title = f"Transcript of {_clock(model['mean/audio_seconds'])} of audio"
    out.print()
    out.print(Panel(_transcript(replies[0]), title=title, title_align="left", padding=(1, 2)))
    out.print(
        f"\nSummary of {len(stats['repeat_level_metrics'])} repeats, from /stats", style="bold"
    )
    out.print(_repeats(stats["repeat_level_metrics"], model, stats.get("headline")))
    if len({saved.text for saved in replies}) == 1:
        out.print("The model decodes greedily, and gave the same words each time.", style="dim")
    for warning in stats["warnings"]:
        terminal.warn(warning, out)
    out.print("\nNext", style="bold")
    for command, purpose in NEXT.items():
        out.print(Text.assemble((f"  {command:<35}", "cyan"), purpose))


def print_page(command: str) -> None:
    out = _console()
    out.print("\nTo see and hear this run in your browser", style="bold")
    out.print(terminal.plain(f"  {command}", "cyan"), soft_wrap=True)


def _console() -> Console:
    out = terminal.console()
    out.width = min(out.width, WIDTH)
    return out


def _transcript(saved: Saved) -> Table:
    """One paragraph per chunk, after the time at which it starts."""
    chunks = saved.reply.get("earpiece", {}).get("chunks") or [{"start": 0, "text": saved.text}]
    grid = Table.grid(padding=(1, 2))
    grid.add_column(style="cyan", no_wrap=True)
    grid.add_column(overflow="fold")
    for chunk in chunks:
        grid.add_row(_clock(chunk["start"]), terminal.plain(chunk["text"].strip() or "(no words)"))
    return grid


def _repeats(repeats: list[dict[str, Any]], model: dict[str, Any], headline: str | None) -> Table:
    errors = "Character errors" if headline == "corpus_cer" else "Word errors"
    columns = {errors: (headline, "{:z.1%}"), **COLUMNS}
    shown = {name: column for name, column in columns.items() if column[0] in model}
    table = Table("Repeat", box=box.SIMPLE_HEAD, header_style="dim")
    for name in shown:
        table.add_column(name, justify="right")

    def cells(entry: dict[str, Any], prefix: str = "") -> list[str]:
        return [form.format(entry[f"{prefix}{key}"]) for key, form in shown.values()]

    for repeat in repeats:
        table.add_row(str(repeat["_ng_rollout_index"]), *cells(repeat))
    table.add_row("mean", *cells(model), style="bold")
    ends = (cells(model, f"ci_{end}_95_across_repeats/") for end in ("low", "high"))
    table.add_row("95% interval", *map(" to ".join, zip(*ends, strict=True)), style="dim")
    return table


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}"
