"""The loads of real audio, whose floor is vllm-router plus one bare decoding of the clip."""

import base64
import io
import itertools
import json
import time
from dataclasses import dataclass
from functools import cached_property

import av

from benchmarks.peers.contenders import KEY, OURS
from benchmarks.support import chat, mock
from benchmarks.support.load import post, status_fault
from tests.support.audio import RATE, encode, speechlike

MP3 = {"rate": 44100, "channels": 2, "bit_rate": 128_000}
_SERIAL = itertools.count()


@dataclass
class ClipLoad:
    """A clip of speech-like sound. WAV and FLAC are 16 kHz mono, and MP3 is 44.1 kHz stereo."""

    title: str
    in_flight: int
    seconds: float
    format: str
    audio_seconds: int
    repeated: bool = False  # otherwise each request's clip has a different tag
    ramp = 0
    cold = False

    @cached_property
    def clip(self):
        wav = speechlike(self.audio_seconds)
        if self.format == "wav":
            return wav
        return encode(wav, self.format, **(MP3 if self.format == "mp3" else {}))

    @cached_property
    def _same_request(self):
        return self._request_for(self.clip)

    def next_request(self, contender):
        """Returns a request, and a function that says what is wrong with its reply."""
        if self.repeated or self.format == "wav":
            request, encoded = self._same_request
        else:
            at = self.clip.index(b"Lavf")  # the encoder's name, in a tag
            tag = b"%08x" % next(_SERIAL)
            request, encoded = self._request_for(self.clip[:at] + tag + self.clip[at + 8 :])
        if contender in OURS and self.audio_seconds > 30:
            return request, self._chunks_fault
        shapes = ["audio_url"] if contender in OURS else ["audio_url", "input_audio"]
        right = [mock.heard(shape, encoded) for shape in shapes]
        return request, lambda reply: chat.text_fault(reply, *right)

    def decoding_ms(self, *, resample):
        """The CPU time of one decoding by PyAV alone."""
        if self.format == "wav":
            return 0
        clip, count, started = self.clip, 0, time.process_time()
        while (spent := time.process_time() - started) < 0.5:
            resampler = av.AudioResampler("s16", "mono", RATE) if resample else None
            with av.open(io.BytesIO(clip)) as file:
                for frame in file.decode(audio=0):
                    if resampler:
                        resampler.resample(frame)
            count += 1
        return 1000 * spent / count

    def _request_for(self, clip):
        encoded = base64.b64encode(clip).decode()
        body = chat.audio_body(encoded, audio_format=self.format)
        return post(body, headers={"authorization": f"Bearer {KEY}"}), encoded

    def _chunks_fault(self, reply):
        """The mock names the length of each chunk's base64, and those must add up to the clip."""
        if reply.status != 200:
            return status_fault(reply)
        chunks = json.loads(reply.body).get("earpiece", {}).get("chunks", [])
        sizes = [int(chunk["text"].split(":")[1]) * 3 // 4 - 44 for chunk in chunks]
        heard = sum(sizes) / 2 / RATE
        return None if abs(heard - self.audio_seconds) < 0.1 else f"heard {heard:.1f} s"


CLIP_LOADS = {
    "cut": ClipLoad("70 s WAV, cut into three", 8, 3, "wav", 70),
    "flac": ClipLoad("10 s FLAC", 8, 3, "flac", 10),
    "mp3": ClipLoad("10 s MP3", 8, 3, "mp3", 10),
    "long-mp3": ClipLoad("5 minutes of MP3", 2, 4, "mp3", 300),
    "short-flac-again": ClipLoad("2 s FLAC again", 8, 2, "flac", 2, repeated=True),
    "mp3-again": ClipLoad("10 s MP3 again", 8, 2, "mp3", 10, repeated=True),
    "flac-again": ClipLoad("10 s FLAC again", 8, 2, "flac", 10, repeated=True),
    # The shortest clips that are cut have the least decoding to set against the cost of two calls.
    "cut-flac-again": ClipLoad("35 s FLAC again", 8, 2, "flac", 35, repeated=True),
    "long-mp3-again": ClipLoad("5 minutes of MP3 again", 2, 3, "mp3", 300, repeated=True),
    "long-flac-again": ClipLoad("5 minutes of FLAC again", 2, 3, "flac", 300, repeated=True),
}
