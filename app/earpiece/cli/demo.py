"""`earpiece demo`: a long recording, through a real gateway, to a real model that hears 30 s."""

import argparse
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import earpiece
from earpiece.audio.decode import decode
from earpiece.cli.local_model import add_model_argument, require_local_extra
from earpiece.cli.support import children, demo_output
from earpiece.cli.support.progress import print_failures, run_with_progress
from earpiece.errors import BadAudio, UsageError
from earpiece.evaluation.answers import Answer, Body, Failed, Send
from earpiece.evaluation.gateway import GatewayClient
from earpiece.evaluation.plan import RunPlan
from earpiece.evaluation.replies import open_replies
from earpiece.evaluation.runner import Runner
from earpiece.evaluation.tasks import DEFAULT_PROMPT, AudioFile, Task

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
    demo_output.print_opening(arguments.audio.name, model)
    with tempfile.TemporaryDirectory(prefix="earpiece-demo-") as folder:
        with (
            _servers(model, Path(folder)) as gateway,
            open_replies(Path(folder, "replies"), plan) as replies,
        ):
            runner = Runner(plan, replies, gateway, grace=0)
            run_with_progress(runner, _sdk_sender(gateway), "Transcribing", concurrency=1)
            if runner.failures:
                print_failures(runner)
                return 1
            demo_output.print_results(list(replies.saved.values()), gateway.stats(plan.run))
        try:
            kept = _keep(Path(folder, "data"))
        except OSError as error:
            print(f"\nThe run could not be kept for 'earpiece ui': {error}", file=sys.stderr)
        else:
            # Under run.py, the program is in a .venv that is not on the PATH.
            program = (
                ["earpiece"] if shutil.which("earpiece") else [sys.executable, "-m", "earpiece"]
            )
            demo_output.print_page(shlex.join([*program, "ui", plan.run, "--data-dir", str(kept)]))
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
        whisper = stack.enter_context(start("model", words, stop_seconds=0))
        with demo_output.step("Starting the model", f"The model is at {whisper.url}/v1") as show:
            whisper.wait_until_up("/health", show)
        words = ["serve", f"--upstream={whisper.url}/v1", "--provider=vllm", "--data-dir=data"]
        gateway = stack.enter_context(start("gateway", words))
        with demo_output.step("Starting the gateway", f"The gateway is at {gateway.url}/v1"):
            gateway.wait_until_up("/healthz")
        yield GatewayClient(gateway.url)


@asynccontextmanager
async def _sdk_sender(gateway: GatewayClient) -> AsyncIterator[Send]:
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
        yield send
