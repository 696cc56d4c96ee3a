"""The loads, and the targets that Earpiece is held to under each."""

from dataclasses import dataclass
from functools import cached_property

from benchmarks.peers.clips import CLIP_LOADS
from benchmarks.peers.contenders import (
    DIRECT,
    FLOOR,
    KEY,
    LITELLM,
    LOW_FLOOR,
    OURS,
    REFERENCE,
    ROUTER,
)
from benchmarks.support import chat, mock
from benchmarks.support.load import post

START = "start"
START_TITLE = "Start to first answer"


@dataclass
class Load:
    title: str
    in_flight: int
    seconds: float
    model: str = "instant"
    stream: bool = False
    audio_seconds: float = 0
    ramp: float = 0
    cold: bool = False  # on a new process: memory that earlier loads freed would hide its growth

    @cached_property
    def _clip(self):
        return chat.noise(self.audio_seconds)

    @cached_property
    def request(self):
        if self.audio_seconds:
            body = chat.audio_body(self._clip, self.model)
        else:
            body = chat.text_body(self.model, stream=self.stream)
        whole = {"x-earpiece-long-audio": "whole"} if self.audio_seconds > 30 else {}
        return post(body, headers={"authorization": f"Bearer {KEY}", **whole})

    def checker(self, contender):
        """Only Earpiece must change the audio's shape. The others need just pass it on."""
        if self.audio_seconds:
            shapes = ["audio_url"] if contender in OURS else ["audio_url", "input_audio"]
            right = [mock.heard(shape, self._clip) for shape in shapes]
        else:
            right = ["".join(mock.WORDS) if self.stream else mock.TEXT]
        return lambda reply: chat.text_fault(reply, *right)


LOADS = {
    "single": Load("1 KB text, 1 in flight", 1, seconds=1),
    "text": Load("1 KB text, 32 in flight", 32, seconds=2),
    "stream": Load("Stream of 200 events, 32 in flight", 32, seconds=3, stream=True, ramp=0.2),
    "crowd": Load("1,000 connections, 1 s upstream", 1000, seconds=4, model="slow", ramp=1),
    "audio": Load("30 s WAV (1.28 MB), 16 in flight", 16, seconds=2, audio_seconds=30),
    "large": Load("One 60 MB body", 1, seconds=0, audio_seconds=1406.25, cold=True),
    **CLIP_LOADS,
}


@dataclass
class Target:
    """Earpiece's `figure` under `load`, over that of `against` if any, is at most `limit`."""

    load: str
    figure: str
    limit: float
    against: str | None = None


TARGETS = [
    Target("text", "cpu_ms", 3, ROUTER),
    Target("text", "cpu_ms", 1 / 25, LITELLM),
    Target("stream", "cpu_ms", 1.2, ROUTER),
    Target("stream", "cpu_ms", 1 / 12, LITELLM),
    Target("audio", "cpu_ms", 0.9, ROUTER),
    Target("audio", "cpu_ms", 1 / 8, LITELLM),
    *(Target(load, "cpu_ms", 1.05, REFERENCE) for load in ("text", "stream", "audio")),
    Target("crowd", "errors", 0),
    Target("crowd", "p99_ms", 1.05, DIRECT),
    Target("crowd", "peak_mib", 150),
    Target("large", "growth", 2.2),
    Target("cut", "cpu_ms", 1.3, ROUTER),
    # The lower floor holds wherever a clip needs no resampling: it is only measured, or is known.
    *(Target(load, "cpu_ms", 1.3, LOW_FLOOR) for load in ("flac", "mp3")),
    Target("long-mp3", "cpu_ms", 1.3, FLOOR),
    *(Target(name, "cpu_ms", 0.33, LOW_FLOOR) for name, x in CLIP_LOADS.items() if x.repeated),
    Target(START, "start_s", 1, REFERENCE),
    Target(START, "start_s", 1 / 8, LITELLM),
]
