"""`earpiece eval --live`: streams each clip at the pace of speech, and times its final text.

The session's turns are recorded in a run of their own. The clip is then recorded as one sample.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import aiohttp
import pybase64
import xxhash

from earpiece.audio.decode import Resampler, decode
from earpiece.audio.headers import RATE, Edit
from earpiece.audio.perturbation import perturbed
from earpiece.errors import GatewayError, UsageError
from earpiece.evaluation.gateway import LOST_CONNECTIONS, in_thread
from earpiece.evaluation.plan import RunPlan
from earpiece.evaluation.sender import (
    BUSY_RETRIES,
    Answer,
    Body,
    Connection,
    Failed,
    Rejected,
)
from earpiece.evaluation.tasks import parts_of
from earpiece.wire.body import Json, as_dict, text_of
from earpiece.wire.languages import language_code
from earpiece.wire.reply.joining import join_texts

_RATE = 24000
_FRAME_SECONDS = 0.02
_FRAME_BYTES = round(2 * _RATE * _FRAME_SECONDS)
_SPARE_SECONDS = 2  # of silence past the detector's own, after which an open turn is committed
_BUSY_SECONDS = 2
_MOST_NOTES = 64
_RATES = ("wer", "wer_whisper", "cer", "error_rate")  # how their names end
_HINTS = ("language", "languages", "prompt", "keywords", "delay")
_INPUT = ("turn_detection", "noise_reduction")
# Options that are for the clip as a whole, and not for each of its turns.
_OF_THE_CLIP = ("reference", "repeat", "perturb", "channels")
_OUTAGES = ("authentication_error", "permission_error", "rate_limit_error")
_OUTAGE_CODES = ("upstream_unreachable", "model_not_found")

Recover = Callable[[], Awaitable[None]]  # waits for a gateway that restarts


def check_plan(plan: RunPlan) -> None:
    """Refuses what a transcription session cannot do, before anything is sent."""
    usable = {*_HINTS, *_INPUT, "earpiece", *(["seed"] if plan.seed_draws_rows else [])}
    if unusable := plan.parameters.keys() - usable:
        raise UsageError(
            f"A live session takes no '{min(unusable)}'. Remove it. With --live, --extra-body "
            f"takes {', '.join([*_HINTS, *_INPUT])}."
        )
    if plan.judge:
        raise UsageError("--live scores transcripts by their errors. Remove --judge.")
    if plan.options.get("channels") == "split":
        raise UsageError("A live session has one channel. Give --channels mix, or a number.")
    for task in plan.tasks:
        clips = [p for p in parts_of(task.messages) if as_dict(p).get("type") != "text"]
        if task.intent != "transcript" or len(clips) != 1:
            raise UsageError(
                f"--live transcribes one clip for each task, and {task.place} asks for something "
                "else. Run this data set without --live."
            )


def describe_delays(stats: Json) -> Iterator[str]:
    """A line for each model, from the body of /stats."""
    names = (entry["name"] for entry in stats["fields"] if entry.get("leads"))
    leading = [name for name in names if name.endswith(_RATES)]
    for model in stats["agent_metrics"]:
        rates = "".join(f"{name} {model[name]:.1%}; " for name in leading if name in model)
        if "p95/latency_s" in model:
            times = f"median {model['p50/latency_s']:.2f} s, p95 {model['p95/latency_s']:.2f} s"
            yield (
                f"{model['agent_ref']['name']}, live: {rates}from the end of speech to the final "
                f"text, {times} (clips: {model['count/latency_s']:,})."
            )


async def ask_live(connection: Connection, body: Body, recover: Recover) -> Answer:
    """Takes a sample's chat request, as a run without --live would send it."""
    try:
        pcm = await in_thread(_samples, body)
    except GatewayError as error:
        raise Failed(error.message, str(error.code)) from None
    heard = await _hear(connection, _settings(body), pcm, recover)
    return Answer.read(*await connection.ask("/live_clips", body | {"heard": heard}, recover))


def _samples(body: Body) -> bytes:
    """The clip is perturbed here, so that finding its turns is put to the test too."""
    options = body["earpiece"]
    parts = (part["input_audio"] for part in parts_of(body["messages"]) if "input_audio" in part)
    if not (audio := next(parts, None)):
        raise Failed("--live needs the clip as a file, a URL or input_audio.", "invalid_audio")
    try:
        data = pybase64.b64decode(audio["data"])
    except (LookupError, TypeError, ValueError):
        raise Failed("The clip's input_audio holds no base64 data.", "invalid_audio") from None
    channel = int(options["channels"]) if str(options.get("channels")).isdecimal() else None
    edit = Edit().with_perturbation(options.get("perturb"), xxhash.xxh3_128_hexdigest(data))
    blocks = perturbed(partial(decode, data, channel), edit)
    resampler = Resampler(RATE, _RATE)
    return b"".join([*(resampler.feed(block.tobytes()) for block in blocks), resampler.finish()])


def _settings(body: Body) -> Json:
    options = {name: value for name, value in body["earpiece"].items() if name not in _OF_THE_CLIP}
    hints = {name: body[name] for name in ("model", *_HINTS) if name in body}
    if (spoken := language_code(options.get("language"))) and "languages" not in hints:
        hints.setdefault("language", spoken)
    heard = {"transcription": hints, **{name: body[name] for name in _INPUT if name in body}}
    return {
        "type": "transcription",
        "audio": {"input": heard},
        "earpiece": options | {"run": f"{options['run']}-turns", "capture": False},
    }


async def _hear(connection: Connection, settings: Json, pcm: bytes, recover: Recover) -> Json:
    """A clip whose session breaks off is streamed again from its start."""
    gateway, faults, refusals = connection.gateway, 0, 0
    url = f"{gateway.name}/v1/realtime?intent=transcription"
    while True:
        try:
            async with connection.session.ws_connect(url) as socket:
                return await _Stream(socket).hear(settings, pcm)
        except (aiohttp.ClientError, ConnectionError) as error:
            status = error.status if isinstance(error, aiohttp.WSServerHandshakeError) else 503
            if status == 429 and refusals < BUSY_RETRIES:
                refusals += 1
                await asyncio.sleep(_BUSY_SECONDS)
                continue
            if status < 502:
                message = f"The gateway answered {status} to the WebSocket /v1/realtime."
                raise Rejected(message, str(status), None, outage=True) from None
            if faults >= LOST_CONNECTIONS:
                raise Failed(gateway.describe_fault(error), "connection_lost") from None
        await asyncio.sleep(0.25 * 2**faults)
        await recover()
        faults += 1


@dataclass
class _Turn:
    stopped_ms: float | None = None  # on the clip's clock, with the silence that ended it
    is_committed: bool = False
    last_event: Json = field(default_factory=dict)
    ended_at: float = 0


class _Stream:
    """One clip's session."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._turns: dict[str, _Turn] = {}
        self._session: Json = {}  # as the gateway last confirmed it

    async def hear(self, settings: Json, pcm: bytes) -> Json:
        """Returns the clip's `heard`, as /live_clips takes it."""
        await self._update(settings)
        served = as_dict(as_dict(self._session.get("audio")).get("input"))
        detection = as_dict(served.get("turn_detection"))
        silence = (detection.get("silence_duration_ms") or 0) / 1000
        start, seconds = time.monotonic(), len(pcm) / (2 * _RATE)
        await self._speak(pcm, start)
        sent = seconds
        # A microphone goes on after the last word, until the turn is seen to have ended.
        while detection and sent < seconds + silence + (_SPARE_SECONDS if self._is_open else 0):
            await self._speak(bytes(_FRAME_BYTES), start + sent)
            sent += _FRAME_SECONDS
        if detection:
            await self._update({"type": "transcription"})  # its answer follows all earlier events
        if self._is_open or not detection:
            await self._socket.send_json({"type": "input_audio_buffer.commit"})
            await self._update({"type": "transcription"})
        while any(turn.is_committed and not turn.last_event for turn in self._turns.values()):
            await self._receive()
        turns, latency = [turn for turn in self._turns.values() if turn.last_event], None
        if turns:
            stopped_ms = turns[-1].stopped_ms
            speech = seconds if stopped_ms is None else min(seconds, stopped_ms / 1000 - silence)
            latency = round(max(0, turns[-1].ended_at - (start + speech)), 6)
        return _summed([turn.last_event for turn in turns]) | {"latency_s": latency}

    @property
    def _is_open(self) -> bool:
        return any(not (turn.is_committed or turn.last_event) for turn in self._turns.values())

    async def _speak(self, pcm: bytes, start: float) -> None:
        """Sends each frame at the moment when its last sample would have been spoken."""
        for at in range(0, len(pcm), _FRAME_BYTES):
            frame = pcm[at : at + _FRAME_BYTES]
            due = start + (at + len(frame)) / (2 * _RATE)
            with suppress(TimeoutError):
                async with asyncio.timeout(due - time.monotonic()):
                    while True:
                        await self._receive()
            audio = pybase64.b64encode_as_string(frame)
            await self._socket.send_json({"type": "input_audio_buffer.append", "audio": audio})

    async def _update(self, settings: Json) -> None:
        await self._socket.send_json({"type": "session.update", "session": settings})
        while (event := await self._receive())["type"] != "session.updated":
            pass
        self._session = event["session"]

    async def _receive(self) -> Json:
        message = await self._socket.receive()
        if message.type is not aiohttp.WSMsgType.TEXT:
            raise aiohttp.ServerDisconnectedError("The live session was closed")
        event: Json = message.json()
        step, error = event["type"].rpartition(".")[2], as_dict(event.get("error"))
        if error and not as_dict(event.get("earpiece")).get("refused"):
            self._raise_for(error)
        if step in ("speech_started", "speech_stopped", "committed", "completed", "failed"):
            turn = self._turns.setdefault(event["item_id"], _Turn())
            turn.stopped_ms = event.get("audio_end_ms", turn.stopped_ms)
            turn.is_committed |= step == "committed"
            if step in ("completed", "failed"):
                turn.last_event, turn.ended_at = event, time.monotonic()
        return event

    def _raise_for(self, error: Json) -> None:
        """A transcript that lacks a turn is no sample, so the whole clip fails."""
        code, message = str(error.get("code") or error.get("type")), str(error.get("message"))
        if code == "input_audio_buffer_commit_empty":  # the turn had just ended by itself
            return
        if code == "unavailable":
            raise aiohttp.ServerDisconnectedError(message)
        is_outage = error.get("type") in _OUTAGES or code in _OUTAGE_CODES
        is_at_start = not self._session  # the settings are refused, as they will be for each clip
        raise Rejected(message, code, error.get("param"), outage=is_outage or is_at_start)


def _summed(events: list[Json]) -> Json:
    """The words of a turn that the model refused count as missing."""
    text, notes = "", {"changes": list[str](), "flags": list[str]()}
    if not events:
        notes["changes"].append("skipped:no_speech")
    for event in events:
        text = join_texts(text, text_of(event.get("transcript")).strip())
        for name, found in notes.items():
            found += as_dict(event.get("earpiece")).get(name, [])
        if "error" in event:
            notes["changes"].append("skipped:refused_turn")
    distinct = {name: list(dict.fromkeys(found))[:_MOST_NOTES] for name, found in notes.items()}
    return {"text": text, "turns": len(events), **distinct}
