"""`earpiece demo`: a long recording, through a real gateway, to a real model that hears 30 s."""

import argparse
import asyncio
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

import earpiece
from earpiece.audio.decode import decode
from earpiece.cli.local_model import add_model_argument, require_local_extra
from earpiece.cli.support import children, terminal
from earpiece.cli.support.eval_output import print_failures, show_progress
from earpiece.errors import BadAudio, UsageError
from earpiece.evaluation.gateway import GatewayClient
from earpiece.evaluation.plan import RunPlan
from earpiece.evaluation.replies import Saved, open_replies
from earpiece.evaluation.runner import Runner
from earpiece.evaluation.sender import Answer, Body, Failed
from earpiece.evaluation.tasks import DEFAULT_PROMPT, AudioFile, Task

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
RECORDING = Path(earpiece.__file__).parent / "recordings" / "demo.ogg"
REPEATS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "audio",
        nargs="?",
        type=Path,
        default=RECORDING,
        metavar="AUDIO",
        help="a recording of your own; a .txt file of the same name is taken as its reference",
    )
    add_model_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    require_local_extra("openai")
    children.exit_cleanly_on_signals()
    _forget_the_users_settings()
    model = os.path.abspath(arguments.model) if os.path.isdir(arguments.model) else arguments.model
    captured = {"earpiece": {"capture": True}}  # so that the page can play the recording
    plan = RunPlan("demo", [_task(arguments.audio)], [model], REPEATS, parameters=captured)
    _print_opening(arguments.audio.name, model)
    with tempfile.TemporaryDirectory(prefix="earpiece-demo-") as folder:
        with (
            _servers(model, Path(folder)) as gateway,
            open_replies(Path(folder, "replies"), plan) as replies,
        ):
            runner = Runner(plan, replies, gateway, grace=0)
            asyncio.run(_transcribe(runner, gateway))
            if runner.failures:
                print_failures(runner)
                return 1
            _print_results(list(replies), gateway.stats(plan.run))
        try:
            kept = _keep(Path(folder, "data"))
        except OSError as error:
            print(f"\nThe run could not be kept for 'earpiece ui': {error}", file=sys.stderr)
        else:
            # Under run.py, the program is in a .venv that is not on the PATH.
            program = (
                ["earpiece"] if shutil.which("earpiece") else [sys.executable, "-m", "earpiece"]
            )
            _print_page(shlex.join([*program, "ui", plan.run, "--data-dir", str(kept)]))
    return 0


def _keep(data: Path) -> Path:
    """Copies the run to the user's cache, in place of the previous demo's."""
    kept = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "earpiece", "demo")
    shutil.rmtree(kept, ignore_errors=True)
    return shutil.copytree(data, kept)


def _forget_the_users_settings() -> None:
    for name in list(os.environ):
        if name.upper().startswith(("EARPIECE_", "OPENAI_", "OTEL_")) or "API_KEY" in name:
            del os.environ[name]


def _task(path: Path) -> Task:
    try:
        next(decode(path.read_bytes()))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except BadAudio as error:
        raise UsageError(f"{path}: {error.message}") from None
    text = path.with_suffix(".txt")
    reference = (text.read_text("utf-8-sig", "replace"),) if text.is_file() else ()
    content = [AudioFile(path.name, path), {"type": "text", "text": DEFAULT_PROMPT}]
    messages = [{"role": "user", "content": content}]
    return Task("recording", path.name, messages, reference, "wer" if reference else "none", "asr")


@contextmanager
def _servers(model: str, folder: Path) -> Iterator[GatewayClient]:
    """Starts the model and the gateway in a temporary folder, away from the user's `.env`."""
    env = {"TMPDIR": str(folder), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", **children.GATEWAY_SETTINGS}
    start = partial(children.start, env=env, folder=folder)
    with ExitStack() as stack:
        words = ["local-model", f"--model={model}"]
        if sys.stderr.isatty():  # the model writes to a log, whose last line the spinner shows
            words.append("--progress")
        whisper = stack.enter_context(start("model", words, stop_seconds=0))
        with _step("Starting the model", f"The model is at {whisper.url}/v1") as show:
            whisper.wait_until_up("/health", show)
        words = ["serve", f"--upstream={whisper.url}/v1", "--provider=vllm", "--data-dir=data"]
        gateway = stack.enter_context(start("gateway", words))
        with _step("Starting the gateway", f"The gateway is at {gateway.url}/v1"):
            gateway.wait_until_up("/healthz")
        yield GatewayClient(gateway.url)


async def _transcribe(runner: Runner, gateway: GatewayClient) -> None:
    import openai  # from the extra `local`

    async def send(body: Body) -> Answer:
        try:
            reply = await client.chat.completions.with_raw_response.create(
                model=body["model"],
                messages=body["messages"],
                extra_body={"earpiece": body["earpiece"]},
            )
        except openai.APIError as error:
            said = error.body.get("message") if isinstance(error.body, dict) else None
            raise Failed(said or error.message) from None
        return Answer.read(reply.parse().to_dict(), reply.headers)

    async with openai.AsyncOpenAI(
        base_url=f"{gateway.name}/v1",
        api_key="none",
        timeout=None,
        max_retries=0,
        http_client=openai.DefaultAsyncHttpxClient(trust_env=False),
    ) as client:
        with show_progress(runner, "Transcribing") as on_change:
            await runner.run(send, 1, on_change)


def _print_opening(recording: str, model: str) -> None:
    out = _console()
    out.print("\nEarpiece demo", style="bold cyan")
    story = (
        f"{model} hears only the first 30 seconds of a clip. The openai SDK sends it {recording} "
        "three times through the gateway, which cuts long audio at pauses and joins the answers."
    )
    out.print(terminal.plain(story), end="\n\n")


@contextmanager
def _step(doing: str, done: str) -> Iterator[Callable[[str], None]]:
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


def _print_results(replies: list[Saved], stats: dict[str, Any]) -> None:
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


def _print_page(command: str) -> None:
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
