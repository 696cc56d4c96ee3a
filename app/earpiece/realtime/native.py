"""`realtime: native`: what holds for any upstream's own socket, and the translation to vLLM's."""

import asyncio
import re
from contextlib import aclosing
from dataclasses import replace

import pybase64

from earpiece.audio.headers import RATE
from earpiece.errors import BadReply, BadRequest
from earpiece.proxy.exchange import Findings
from earpiece.proxy.loops.guard import flags_for
from earpiece.proxy.routing import Target
from earpiece.realtime.answering import LiveTurn
from earpiece.realtime.config import Config
from earpiece.realtime.protocol import APPEND, COMMIT, UPDATE
from earpiece.upstream.session import Socket
from earpiece.wire.body import Json, as_dict, text_of
from earpiece.wire.reply.errors import raise_if_error

_EDITS = ("ablate", "perturb")
_CUTTING = ("long_audio", "chunk_seconds", "cut")
_APPEND_BYTES = 1 << 15
# Qwen3-ASR opens each stretch of a few seconds with a header.
_HEADER = re.compile(r"\s*(?:language [A-Za-z,]{1,60} ?)?<asr_text>\s*")
_UNFINISHED_HEADER = re.compile(r"\s*(?:language(?: [A-Za-z,]{0,60})? ?)?(?:<[a-z_]{0,8})?\Z")


def fitted(config: Config, target: Target) -> Config:
    """Notes the settings that a native model cannot use, and refuses those that it must use."""
    options, provider = config.options, target.upstream.provider
    if not provider.realtime:
        raise BadRequest(
            f"'{target.label}' has `realtime: native`, and the gateway knows no WebSocket of the "
            f"provider '{provider.name}'. Remove that, or set providers.{provider.name}.realtime.",
            param="model",
            code="route_not_supported",
        )
    if edit := next((name for name in _EDITS if getattr(options, name)), None):
        raise BadRequest(
            f"`{edit}` changes whole clips, and '{target.label}' hears the audio as it comes. "
            "Leave it out, or use a model with `realtime: turns`.",
            param=f"earpiece.{edit}",
            code="unsupported_parameter",
        )
    unused = [name for name in _CUTTING if getattr(options, name)]
    if (options.guard or target.settings.guard) == "repair":
        unused.append("guard")
    if target.settings.fallbacks and options.fallbacks is not False:
        unused.append("fallbacks")
    if provider.realtime == "vllm":
        unused += _for_vllm(config)[1]
    elif options.vad:
        unused.append("vad")
    return replace(config, unused=tuple(unused), dialect=provider.realtime)


def note_transcript(live: LiveTurn, text: str) -> None:
    """A loop is flagged, since it cannot be repaired."""
    exchange = live.exchange
    assert exchange.attempt.target
    guard = exchange.options.guard or exchange.attempt.target.settings.guard or "flag"
    changes = ["redacted:key"] if exchange.attempt.caller.redacted else []
    exchange.note(Findings(changes, flags_for(guard, [text]), chunks=1))


class VllmTranscriber:
    """Streams each turn over a socket of its own.

    vLLM has no items, discards the audio that it has queued when a turn ends, and can stop a turn
    only by losing its socket.
    """

    def lead_seconds(self, config: Config) -> float:
        return 0

    async def transcribe(self, live: LiveTurn) -> Json:
        attempt, config = live.exchange.attempt, live.turn.config
        assert attempt.target
        upstream, hints = attempt.target.upstream, _for_vllm(config)[0]
        async with aclosing(await upstream.open_socket(attempt.caller, {})) as socket:
            await socket.send({"type": UPDATE, "model": attempt.target.name, **hints})
            await socket.send({"type": COMMIT})  # for vLLM, this starts the turn
            live.exchange.note(Findings(["converted:16khz"]))
            tasks = [asyncio.create_task(work(live, socket)) for work in (_hear, _feed)]
            hearing, feeding = tasks
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                await asyncio.wait([hearing], timeout=upstream.settings.timeout_seconds)
                if not hearing.done():
                    raise upstream.address.timed_out()
                transcript = hearing.result()
                if not feeding.done():
                    raise BadReply(
                        f"Upstream '{upstream.name}' ended the turn before its audio ended. Commit "
                        "shorter turns, or raise its --max-model-len.",
                        code="transcript_cut_off",
                    )
                feeding.result()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
        note_transcript(live, transcript["text"])
        return transcript


def _for_vllm(config: Config) -> tuple[Json, list[str]]:
    """Returns the hints that vLLM takes, and the names of the others."""
    fields = config.upload_fields()
    if len(fields.get("languages", ())) == 1:
        fields["language"] = fields.pop("languages")[0]
    taken: Json = {name: fields.pop(name) for name in ("language", "prompt") if name in fields}
    return taken, [name for name in fields if name != "model"]


async def _feed(live: LiveTurn, socket: Socket) -> Json:
    from earpiece.audio.decode import Resampler  # FFmpeg is slow to import

    turn, resampler = live.turn, Resampler(live.turn.config.rate, RATE)

    async def append(pcm: bytes) -> None:
        if pcm:  # vLLM refuses an empty one
            await socket.send({"type": APPEND, "audio": pybase64.b64encode_as_string(pcm)})

    while turn.is_open or turn.pcm:
        await live.wait_for(1 / turn.config.rate)
        await append(resampler.feed(live.take(_APPEND_BYTES)))
    await append(resampler.finish())
    await socket.send({"type": COMMIT, "final": True})
    return {}


async def _hear(live: LiveTurn, socket: Socket) -> Json:
    held, has_said = "", False  # what may be the start of a header is held back
    while True:
        raise_if_error(event := await socket.receive())
        if event["type"] == "transcription.done":
            break
        if event["type"] == "transcription.delta":
            text = _HEADER.sub(" ", held + text_of(event.get("delta")))
            end = unfinished.start() if (unfinished := _UNFINISHED_HEADER.search(text)) else None
            said, held = text[:end], text[end:]
            await live.say(said if has_said else said.lstrip())
            has_said = has_said or bool(said.strip())
    await live.say(held.rstrip() if has_said else held.strip())
    usage = as_dict(event.get("usage"))
    return {
        "text": _HEADER.sub(" ", text_of(event.get("text"))).strip(),
        "usage": {
            "input_tokens": usage.get("prompt_tokens"),
            "output_tokens": usage.get("completion_tokens"),
            "total_tokens": usage.get("total_tokens"),
        },
    }
