"""The recorded sentence that `earpiece check` sends, and how much of it comes back."""

import io
import wave
from importlib.resources import files

import pybase64

from earpiece.check.probe import Probe, ProbeResult
from earpiece.routes import Route
from earpiece.scoring.wer import normalise
from earpiece.wire.body import Json
from earpiece.wire.reply.answers import without_asr_header

_RECORDINGS = files("earpiece") / "recordings"
_PROMPT = "Write down exactly what is said in this audio."
_SHARE_HEARD = 0.6  # a model that heard nothing guesses "the" and "is" at most
# The check is of the model, so the gateway must send the clip whole and leave the answer alone.
_AS_IT_IS = {"long_audio": "whole", "vad": False, "guard": "off", "strict": False}


async def send_sentence(probe: Probe, route: Route, model: str, seconds: int = 0) -> ProbeResult:
    """Sends the sentence at the end of a clip of this length, after silence."""
    audio = {"data": pybase64.b64encode_as_string(_clip(seconds)), "format": "wav"}
    body: Json = {"input_audio": audio}
    if not route.is_form:
        content = [{"type": "input_audio", **body}, {"type": "text", "text": _PROMPT}]
        body = {"messages": [{"role": "user", "content": content}]}
    return await probe.send(route, body | {"model": model, "earpiece": _AS_IT_IS})


def words_heard(said: str) -> list[str]:
    """Returns the sentence's words that are in `said`, or none if they are few enough to guess."""
    known = normalise((_RECORDINGS / "check.txt").read_text("utf-8")).split()
    answer = normalise(without_asr_header(said)).split()
    heard = [word for word in known if word in answer]
    return heard if len(heard) >= _SHARE_HEARD * len(known) else []


def _clip(seconds: int) -> bytes:
    out = io.BytesIO()
    with (
        wave.open(io.BytesIO((_RECORDINGS / "check.wav").read_bytes())) as sentence,
        wave.open(out, "wb") as clip,
    ):
        clip.setparams(sentence.getparams())
        speech = sentence.readframes(sentence.getnframes())
        clip.writeframes(speech.rjust(seconds * clip.getframerate() * clip.getsampwidth(), b"\0"))
    return out.getvalue()
