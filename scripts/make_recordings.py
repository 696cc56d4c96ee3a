"""Speaks the texts in app/earpiece/recordings/ with a text-to-speech voice.

Run it in an environment of its own, since the project does not depend on these packages:

    pip install piper-tts huggingface-hub av
    python scripts/make_recordings.py
"""

from pathlib import Path

import av
import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

FOLDER = Path(__file__).resolve().parents[1] / "app" / "earpiece" / "recordings"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PAUSE_SECONDS = 0.35
# With no noise in the synthesis, each run gives the same speech.
STYLE = SynthesisConfig(noise_scale=0, noise_w_scale=0)


def load_voice():
    files = [hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json")]
    return PiperVoice.load(*files)


def speak(voice, text):
    pause = np.zeros(int(PAUSE_SECONDS * voice.config.sample_rate), np.int16)
    sentences = [sentence.audio_int16_array for sentence in voice.synthesize(text, STYLE)]
    pieces = [piece for sentence in sentences for piece in (sentence, pause)]
    samples = np.concatenate([pause[: len(pause) // 2], *pieces])
    frame = av.AudioFrame.from_ndarray(samples[None], format="s16", layout="mono")
    frame.sample_rate = voice.config.sample_rate
    return frame


def save(frame, path, codec, **options):
    with av.open(path, "w", options={"fflags": "bitexact"}) as container:
        stream = container.add_stream(codec, rate=16000, layout="mono", options=options)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    print(f"{path.name}: {frame.samples / frame.sample_rate:.1f} s, {path.stat().st_size} bytes")


def main():
    voice = load_voice()
    demo, check = ((FOLDER / f"{name}.txt").read_text() for name in ("demo", "check"))
    save(speak(voice, demo), FOLDER / "demo.ogg", "libopus", b="28000")
    save(speak(voice, check), FOLDER / "check.wav", "pcm_s16le")


if __name__ == "__main__":
    main()
