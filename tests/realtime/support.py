"""A client of `/v1/realtime` that checks each event against the types of OpenAI's SDK."""

import base64
import io
import json
import wave
from contextlib import contextmanager, suppress

import numpy as np
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

RATE = 24000
COMPLETED = "conversation.item.input_audio_transcription.completed"
FAILED = "conversation.item.input_audio_transcription.failed"

_SERVER_EVENT = TypeAdapter(RealtimeServerEvent)


def voice(seconds, rate=RATE):
    """A sound that the energy detector takes for speech, and Silero does not."""
    phase = 2 * np.pi * 180 * np.arange(round(seconds * rate)) / rate
    return (6000 * np.sin(phase)).astype("<i2").tobytes()


def quiet(seconds, rate=RATE):
    return bytes(2 * round(seconds * rate))


def heard(call):
    """The rate and the samples of the WAV that an upstream got."""
    with wave.open(io.BytesIO(call.file[2])) as file:
        return file.getframerate(), file.readframes(file.getnframes())


def kinds(events):
    return [event["type"].rpartition(".")[2] for event in events]


class Live:
    def __init__(self, socket):
        self.socket, self.events = socket, []

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def update(self, session=None, **settings):
        """`settings` go under `audio.input`. Returns the answer, which may be an error."""
        session = {"type": "transcription", "audio": {"input": settings}, **(session or {})}
        self.send("session.update", session=session)
        return self.until("updated", "error")[-1]

    def append(self, audio, size=4800):
        for start in range(0, len(audio), size):
            piece = base64.b64encode(audio[start : start + size]).decode()
            self.send("input_audio_buffer.append", audio=piece)

    def commit(self, audio=b"", **fields):
        self.append(audio)
        self.send("input_audio_buffer.commit", **fields)

    def turn(self, audio):
        """Commits the audio, and returns the turn's last event."""
        self.commit(audio)
        return self.until("completed", "failed", "error")[-1]

    def receive(self, timeout=60):
        text = self.socket.recv(timeout)
        _SERVER_EVENT.validate_json(text, strict=True)
        self.events.append(json.loads(text))
        return self.events[-1]

    def until(self, *endings):
        """Returns the next events, up to one whose type has one of these endings."""
        events = [self.receive()]
        while not events[-1]["type"].endswith(endings):
            events.append(self.receive())
        return events

    def closing_code(self):
        """Reads to the session's end."""
        with suppress(ConnectionClosed):
            while True:
                self.receive()
        return self.socket.close_code


@contextmanager
def session(gateway, path="/v1/realtime?model=m", *, key=None, manual=False, **options):
    """Turns are found by energy, so that made-up sounds count, unless `path` has options."""
    headers = {"x-earpiece-run": gateway.run} if gateway.run != "default" else {}
    headers |= {} if "/with/" in path else {"x-earpiece-vad": "false"}
    headers |= {"authorization": f"Bearer {key}"} if key else {}
    headers |= options.pop("headers", {})
    url = f"ws://127.0.0.1:{gateway.port}{path}"
    with connect(url, additional_headers=headers, proxy=None, close_timeout=1, **options) as socket:
        live = Live(socket)
        assert live.receive()["type"] == "session.created"
        if manual:
            assert live.update(turn_detection=None)["type"] == "session.updated"
        yield live
